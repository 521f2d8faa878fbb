#!/usr/bin/env bash
# Runs what docs/results.md shows, or only the named specs and benchmarks.
# It resumes: a spec keeps its finished cells, and a benchmark that has its output is skipped.
set -euo pipefail

out=${OUT:-graphrobust-out/tables}
specs=(csbm dice injection poisoning poisoning-published spectral clean heterophilic shift targeted
    labels backdoors adaptive adaptive-pubmed adaptive-poisoning whole-graphs links labelled-edges cost)
benchmarks=(attack_speed first_run prbcd epoch defence_speed runner kernels user_model prognn_shrinking
    scaling noticeability prbcd_scale model_memory tables attack_strength pro_gnn_graphs filter_sweep backdoor)

run_spec() {
    local jobs=(--jobs "$(nproc)")
    if [[ $1 == cost ]]; then jobs=(); fi # it measures times
    local run=(graphrobust run "$1" --out "$out/$1" "${jobs[@]}")
    if [[ $1 == poisoning* || $1 == targeted ]]; then
        "${run[@]}" --without prognn > /dev/null
        "${run[@]}" --only prognn --seed 15,26,37 > /dev/null # it takes minutes a cell
    else
        "${run[@]}" > /dev/null
    fi
}

run_benchmark() {
    if [[ -f $out/$1.md ]]; then return; fi
    python -m "benchmarks.$1" | tee "$out/$1.part"
    mv "$out/$1.part" "$out/$1.md"
}

mkdir -p "$out"
if (($# == 0)); then set -- "${benchmarks[@]}" "${specs[@]}"; fi
for name; do
    # A spec comes first, since some share their name with a benchmark that no table shows.
    if [[ " ${specs[*]} " == *" $name "* ]]; then run_spec "$name"; else run_benchmark "$name"; fi
done
