"""The named datasets, each with the preparation that the literature gives it."""

import logging
import pickle
import re
import warnings
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from graphrobust.data.collection import USUAL_SPLIT
from graphrobust.data.download import fetch, published_files
from graphrobust.data.raw_graph import RawGraph, assemble
from graphrobust.data.readers.folder import read_zip
from graphrobust.data.readers.npz import GRB_FILES, read_grb, read_npz
from graphrobust.data.stated_pairs import StatedPairs
from graphrobust.data.tables.column_options import Request
from graphrobust.data.typed_arrays import REVERSE_PREFIX, EdgeArrays, assemble_typed
from graphrobust.graphs.base import Names
from graphrobust.graphs.items import TaskName
from graphrobust.graphs.split import PHASES, UNLABELLED, Split
from graphrobust.support.errors import unknown_name

log = logging.getLogger(__name__)

_PLANETOID_PARTS = ("allx", "tx", "y", "ally", "ty", "graph", "test.index")
_PLANETOID_VALIDATION = 500

_SEN = "Sen et al., Collective Classification in Network Data, 2008"
_PLANETOID = "Yang et al., Revisiting Semi-Supervised Learning with Graph Embeddings, 2016"
_GEOM_GCN = "Pei et al., Geom-GCN: Geometric Graph Convolutional Networks, 2020"
_WIKIPEDIA = "Rozemberczki et al., Multi-Scale Attributed Node Embedding, 2021"
_PLATONOV = "Platonov et al., A Critical Look at the Evaluation of GNNs under Heterophily, 2023"
_HECO = (
    "Wang et al., Self-supervised Heterogeneous Graph Neural Network with Co-contrastive "
    "Learning, 2021"
)
_MAGNN = "Fu et al., MAGNN: Metapath Aggregated Graph Neural Network, 2020"
_TU = "Morris et al., TUDataset: A Collection of Benchmark Datasets for Learning with Graphs, 2020"
_BORGWARDT = "Borgwardt et al., Protein Function Prediction via Graph Kernels, 2005"
_NSHE = "Zhao et al., Network Schema Preserving Heterogeneous Information Network Embedding, 2020"

# By the letter that stands for it in HeCo's files: a node type, and what relates a paper to it.
_HECO_TYPES = {
    "p": ("paper", ""),
    "a": ("author", "by"),
    "s": ("subject", "about"),
    "t": ("term", "has"),
    "c": ("venue", "in"),
}


@dataclass(frozen=True)
class Preparation:
    """What the literature does to a dataset before it is used.

    A `split` of None is the source's own, or else 10/10/80.
    """

    split: str | None = None
    largest_component: bool = False
    normalize_features: bool = False


@dataclass(frozen=True)
class Dataset:
    """A published graph: its files, their reader, and whom to cite."""

    name: str
    summary: str
    citation: str
    files: tuple[str, ...]
    reader: Callable[..., RawGraph]
    preparation: Preparation
    caveat: str = ""
    directed: bool = False
    task: TaskName = "node"

    def read(self, request: Request = Request()) -> RawGraph:  # noqa: B008 (frozen)
        paths = (fetch(published_files()[name]) for name in self.files)
        if self.task == "graph":  # which has features to choose from, and names its classes
            return self.reader(*paths, request)
        request.refuse_columns(self.name)
        raw = self.reader(*paths)
        raw = raw if raw.pairs else replace(raw, names=Names())
        if self.caveat:
            log.warning("%s: %s", self.name, self.caveat)
        listed = raw.listed and replace(raw.listed, directed=self.directed)
        return replace(raw, listed=listed)


def dataset_name(text: str) -> str | None:
    """The name that `text` spells, or None for a path. A bare word that is neither is an error."""
    name = text.strip().lower().replace("_", "-")
    if name in NAMES:
        return name
    if re.fullmatch(r"[\w-]*", text) and not (text and Path(text).exists()):
        raise unknown_name("dataset or file", text, NAMES)
    return None


def unpickled(path: Path) -> Any:
    with warnings.catch_warnings(action="ignore"):  # they name NumPy's and SciPy's old modules
        return pickle.loads(path.read_bytes(), encoding="latin1")


def read_planetoid(*paths: Path) -> RawGraph:
    """Yang et al.'s files. They are pickles, so only files whose checksum has passed may come here.

    Citeseer has 15 nodes that no file describes. They get no features and no label.
    """
    other_x, test_x, train_y, other_y, test_y, neighbours = map(unpickled, paths[:-1])
    test = np.loadtxt(paths[-1], np.int64)
    described = np.concatenate([np.arange(len(other_y)), test])
    nodes = max(neighbours) + 1
    y = np.full(nodes, UNLABELLED)
    y[described] = np.concatenate([other_y, test_y]).argmax(axis=1)
    stacked = sparse.vstack([other_x, test_x]).tocoo()
    places = (described[stacked.row], stacked.col)
    x = sparse.coo_array((stacked.data, places), (nodes, stacked.shape[1]))
    edges = np.array([(node, other) for node, others in neighbours.items() for other in others])
    split = Split(np.arange(len(train_y)), len(train_y) + np.arange(_PLANETOID_VALIDATION), test)
    return replace(assemble(paths[0].stem, edges.T, x, y), splits=(split,))


def read_acm(path: Path) -> RawGraph:
    """Pro-GNN's archive of three text files. Its checksum has passed."""
    with zipfile.ZipFile(path) as archive:
        edges, x, y = (
            np.loadtxt(archive.open(f"acm/acm.{part}"), np.float32)
            for part in ("edge", "feature", "label")
        )
    return assemble("acm", edges.T, x, y)


def read_heco(letters: str, *paths: Path) -> RawGraph:
    """The types of these letters, of which the first is labelled. Every relation is of papers.

    As in HeCo, a type without a file of features gets a one-hot row for each node.
    """
    files = {path.stem: path for path in paths}
    sizes, features, edges = {}, {}, {}
    for letter in letters.replace("p", ""):
        name, relation = _HECO_TYPES[letter]
        index = np.loadtxt(files[f"p{letter}"], np.int64).T
        sizes[name] = index[1].max() + 1
        edges["paper", relation, name] = EdgeArrays(index)
        edges[name, REVERSE_PREFIX + relation, "paper"] = EdgeArrays(index[::-1])
    for letter in letters:
        name, file = _HECO_TYPES[letter][0], files.get(f"{letter}_feat")
        if file is None:
            features[name] = sparse.eye_array(sizes[name])
        else:  # the terms' .npz is really an .npy
            features[name] = sparse.load_npz(file) if zipfile.is_zipfile(file) else np.load(file)
    sizes = {name: x.shape[0] for name, x in features.items()}
    raw = assemble_typed(
        "HeCo", sizes, features, edges, next(iter(sizes)), np.load(files["labels"])
    )
    train, val, test = (np.load(files[f"{phase}_20"]) for phase in PHASES)
    return replace(raw, splits=(Split(train, val, test),))


def read_ratings(path: Path) -> RawGraph:
    """SNAP's signed network. A rating's sign is its edge's label, so no model gets the rating."""
    table = np.loadtxt(path, np.int64, delimiter=",", skiprows=1, usecols=range(3))
    ids, ends = np.unique(table[:, :2], return_inverse=True)
    signs = (table[:, 2] > 0).astype(np.int64)
    ratings = StatedPairs(ends, signs, ["negative", "positive"], rows=np.arange(len(ends)))
    raw = assemble(path.stem, ends.T, None, np.full(len(ids), UNLABELLED))
    return replace(raw, names=Names([*map(str, ids)]), pairs=ratings)


_FOR_ATTACKS = Preparation("10/10/80", largest_component=True)
_WHOLE_FOR_ATTACKS = Preparation("10/10/80")
_FULLY_SUPERVISED = Preparation("60/20/20", normalize_features=True)
_PUBLIC = Preparation("public")


def _meta_attack(name: str, summary: str, citation: str) -> Dataset:
    file = f"gnn-meta-attack/{name.replace('-', '_')}.npz"
    return Dataset(name, summary, citation, (file,), read_npz, _FOR_ATTACKS, directed=True)


def _planetoid(name: str, summary: str, preparation: Preparation) -> Dataset:
    stem = f"planetoid/ind.{name.removesuffix('-planetoid')}"
    files = tuple(f"{stem}.{part}" for part in _PLANETOID_PARTS)
    citation = f"{_SEN}; {_PLANETOID}"
    return Dataset(name, summary, citation, files, read_planetoid, preparation)


def _heterophilous(
    name: str, summary: str, citation: str, preparation: Preparation = _FULLY_SUPERVISED
) -> Dataset:
    file = f"heterophilous-graphs/{name.replace('-', '_')}.npz"
    leaks = f"it has duplicate nodes, which leak labels between the sets. {name}-filtered has none."
    caveat = leaks if citation == _WIKIPEDIA else ""
    return Dataset(name, summary, citation, (file,), read_npz, preparation, caveat)


def _heco(name: str, summary: str, citation: str, letters: str, featured: str) -> Dataset:
    files = [f"p{letter}.txt" for letter in letters.replace("p", "")]
    files += [f"{letter}_feat.npz" for letter in featured]
    files += ["labels.npy", *(f"{phase}_20.npy" for phase in PHASES)]
    paths = tuple(f"{name.replace('-', '/')}/{file}" for file in files)
    reader = partial(read_heco, letters)
    return Dataset(name, summary, f"{citation}; {_HECO}", paths, reader, _PUBLIC)


def _tu(file: str, summary: str, citation: str) -> Dataset:
    files, preparation = (f"tu/{file}.zip",), Preparation(USUAL_SPLIT)
    citation = f"{citation}; {_TU}"
    return Dataset(file.lower(), summary, citation, files, read_zip, preparation, task="graph")


DATASETS = {
    dataset.name: dataset
    for dataset in (
        _meta_attack("cora", "Citations; the 2,485-node largest component", _SEN),
        _meta_attack("citeseer", "Citations; the 2,110-node largest component", _SEN),
        _meta_attack(
            "cora-ml",
            "Citations; the 2,810-node largest component",
            "Bojchevski and Günnemann, Deep Gaussian Embedding of Graphs, 2018",
        ),
        _meta_attack(
            "polblogs",
            "Links between 1,222 blogs, without features",
            "Adamic and Glance, The Political Blogosphere and the 2004 U.S. Election, 2005",
        ),
        Dataset(
            "acm",
            "3,025 papers, linked by shared authors",
            "Wang et al., Heterogeneous Graph Attention Network, 2019",
            ("pro-gnn/acm.zip",),
            read_acm,
            _WHOLE_FOR_ATTACKS,
        ),
        _planetoid("pubmed", "Citations; 19,717 nodes", _WHOLE_FOR_ATTACKS),
        _planetoid("cora-planetoid", "The whole Cora; 2,708 nodes", _FULLY_SUPERVISED),
        _planetoid("citeseer-planetoid", "The whole Citeseer; 3,327 nodes", _FULLY_SUPERVISED),
        _heterophilous("actor", "7,600 actors who share Wikipedia pages", _GEOM_GCN),
        _heterophilous("chameleon", "2,277 Wikipedia pages, with duplicates", _WIKIPEDIA),
        _heterophilous("squirrel", "5,201 Wikipedia pages, with duplicates", _WIKIPEDIA),
        _heterophilous("chameleon-filtered", "890 Wikipedia pages", _PLATONOV, _PUBLIC),
        _heterophilous("squirrel-filtered", "2,223 Wikipedia pages", _PLATONOV, _PUBLIC),
        _heterophilous("texas", "183 university web pages", _GEOM_GCN),
        _heterophilous("cornell", "183 university web pages", _GEOM_GCN),
        _heterophilous("wisconsin", "251 university web pages", _GEOM_GCN),
        _heterophilous(
            "minesweeper", "A synthetic 100 × 100 grid with two classes", _PLATONOV, _PUBLIC
        ),
        _heterophilous("tolokers", "11,758 crowd workers, some banned", _PLATONOV, _PUBLIC),
        Dataset(
            "grb-cora",
            "Citations; 2,680 nodes with dense features",
            f"{_SEN}; Zheng et al., Graph Robustness Benchmark, 2021",
            tuple(f"grb/grb-cora/{name}" for name in GRB_FILES),
            read_grb,
            _PUBLIC,
        ),
        _heco("heco-acm", "4,019 papers, with their authors and subjects", _NSHE, "pas", "pa"),
        _heco("heco-dblp", "4,057 authors, with papers, terms and venues", _MAGNN, "aptc", "apt"),
        Dataset(
            "bitcoin-otc",
            "Edge labels: the signs of 35,592 ratings among 5,881 traders",
            "Kumar et al., Edge Weight Prediction in Weighted Signed Networks, 2016",
            ("bitcoin/soc-sign-bitcoinotc.csv",),
            read_ratings,
            Preparation("80/10/10"),
            directed=True,
            task="edge",
        ),
        _tu(
            "MUTAG",
            "188 graphs: molecules, some mutagenic",
            "Debnath et al., Structure-Activity Relationship of Mutagenic Aromatic and "
            "Heteroaromatic Nitro Compounds, 1991",
        ),
        _tu(
            "Mutagenicity",
            "4,337 graphs: molecules, some mutagenic",
            "Kazius et al., Derivation and Validation of Toxicophores for Mutagenicity "
            "Prediction, 2005",
        ),
        _tu(
            "NCI1",
            "4,110 graphs: molecules, some active against a cancer",
            "Wale et al., Comparison of Descriptor Spaces for Chemical Compound Retrieval and "
            "Classification, 2008",
        ),
        _tu("PROTEINS", "1,113 graphs: proteins, some of them enzymes", _BORGWARDT),
        _tu("ENZYMES", "600 graphs: enzymes of six classes", _BORGWARDT),
        _tu(
            "IMDB-BINARY",
            "1,000 graphs: actors' circles in two genres, without features",
            "Yanardag and Vishwanathan, Deep Graph Kernels, 2015",
        ),
    )
}
NAMES = ("csbm", *DATASETS)
