"""A small graph with every kind of type and relation."""

import torch
from torch_geometric.data import HeteroData
from torch_geometric.utils import coalesce, to_undirected


def shop(seed=0, accounts=60, values=False):
    """Accounts are labelled and listed second. Shops have no features.

    `pays` is directed and `knows` symmetric. `uses` and `owns` join the same two types, and some of
    the same nodes. `buys` has a reverse of another name, and `owns` has none. With `values`, some
    relations have weights or features.
    """
    random = torch.Generator().manual_seed(seed)
    sizes = {"device": accounts // 3, "account": accounts, "shop": 6}
    classes = {name: torch.arange(size) % 2 for name, size in sizes.items()}

    def edges(source, target, count):
        first = torch.randint(sizes[source], (count,), generator=random)
        second = torch.randint(sizes[target] // 2, (count,), generator=random) * 2
        second += (classes[source][first] + (torch.rand(count, generator=random) < 0.1)) % 2
        index = torch.stack([first, second])
        return coalesce(index[:, first != second] if source == target else index)

    data = HeteroData()
    for name, width in (("device", 3), ("account", 5)):
        data[name].x = (
            torch.randn(sizes[name], width, generator=random) + classes[name][:, None] / 2
        )
    data["shop"].num_nodes = sizes["shop"]
    data["account"].y = classes["account"]
    part = torch.arange(accounts) // 2 % 5
    for phase, mask in (("train", part < 2), ("val", part == 2), ("test", part > 2)):
        data["account"][f"{phase}_mask"] = mask

    uses, buys = edges("account", "device", 2 * accounts), edges("account", "shop", accounts)
    pays, knows = edges("account", "account", 2 * accounts), edges("account", "account", accounts)
    data["account", "pays", "account"].edge_index = pays
    data["account", "knows", "account"].edge_index = to_undirected(knows)
    data["account", "uses", "device"].edge_index = uses
    data["account", "owns", "device"].edge_index = uses[:, ::3]
    data["account", "buys", "shop"].edge_index = buys
    data["device", "rev_uses", "account"].edge_index = uses.flip(0)
    data["shop", "serves", "account"].edge_index = buys.flip(0)
    if values:
        data["pays"].edge_attr = torch.rand(pays.shape[1], 2, generator=random)
        data["uses"].edge_weight = 1 + torch.rand(uses.shape[1], generator=random)
        data["rev_uses"].edge_weight = data["uses"].edge_weight
        data["buys"].edge_attr = torch.randint(1, 5, (buys.shape[1],), generator=random)
        data["serves"].edge_attr = data["buys"].edge_attr
    return data
