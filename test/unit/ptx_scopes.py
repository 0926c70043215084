"""One GPU hides a wrong scope, so this reads the kernels' PTX and their sources."""

import re
import sys
from pathlib import Path

ptx = Path(sys.argv[1]).read_text()
accesses = set(
    re.findall(r"^\s*(?:@\S+\s+)?((?:ld|st|atom|red|fence|membar|multimem)\.[\w.:]+)", ptx, re.M)
)
shared_with_others = {a for a in accesses if not re.search(r"\.(param|const|shared)\b", a)}

# The control block is the one thing at GPU scope, and holds only 64-bit words.
control = {
    "ld.relaxed.gpu.global.u64",
    "st.relaxed.gpu.global.u64",
    "atom.acq_rel.gpu.global.add.u64",
    "red.relaxed.gpu.global.add.u64",
    "ld.acquire.gpu.global.u64",
    "st.release.gpu.global.u64",
    "red.relaxed.gpu.global.max.u64",
    "atom.relaxed.gpu.global.add.u64",
}
layout_table = "ld.global.nc.u64"
for access in shared_with_others - control - {layout_table, "fence.proxy.alias"}:
    assert re.match(
        r"(multimem\.)?(ld|ld_reduce|st|atom)\.(relaxed|acquire|release)\.sys\.global\.", access
    ), access

multimem = [
    "multimem.ld_reduce.relaxed.sys.global.add.v4.f32",
    "multimem.ld_reduce.relaxed.sys.global.add.acc::f32.v4.bf16x2",
    "multimem.st.relaxed.sys.global.v4.f32",
    "multimem.st.release.sys.global.u64",
]
if int(re.search(r"\.target sm_(\d+)", ptx)[1]) < 90:
    multimem = []

for name, needed in {
    "gpucoll_steps_simple": ["ld.acquire.sys.global.u64", "st.release.sys.global.u64"],
    "gpucoll_fused": ["ld.acquire.sys.global.u64", "st.release.sys.global.u64"],
    "gpucoll_trigger": ["ld.acquire.sys.global.u64", "st.release.sys.global.u64"],
    "gpucoll_short_fused": ["ld.relaxed.sys.global.v2.u64", "st.relaxed.sys.global.v2.u64"],
    "gpucoll_steps_ll": ["ld.relaxed.sys.global.v2.u64", "st.relaxed.sys.global.v2.u64"],
    "gpucoll_pausing_fused": ["ld.acquire.sys.global.u64", "st.release.sys.global.u64"],
    "gpucoll_fused_list": ["ld.acquire.sys.global.u64", "st.release.sys.global.u64"],
    "gpucoll_fused_strided": ["ld.acquire.sys.global.u64", "st.release.sys.global.u64"],
    "gpucoll_pausing_short_fused": ["ld.relaxed.sys.global.v2.u64", "st.relaxed.sys.global.v2.u64"],
    "gpucoll_steps_ll128": ["ld.relaxed.sys.global.v4.u32", "bar.warp.sync"],
    "gpucoll_multicast": ["fence.proxy.alias", "ld.acquire.sys.global.u64", *multimem],
    "gpucoll_move": ["ld.acquire.sys.global.u64", "st.release.sys.global.u32"],
    "gpucoll_repack": ["ld.acquire.sys.global.u64", "st.release.sys.global.u32"],
    "gpucoll_short_repack": ["atom.acq_rel.gpu.global", "st.release.sys.global.u64"],
    "gpucoll_short_move": ["ld.acquire.sys.global.u64", "st.release.sys.global.u32"],
}.items():
    body = ptx.split(f".entry {name}(")[1].split(".entry ")[0]
    for instruction in needed:
        assert instruction in body, (name, instruction)

# A long move that took all of an SM's registers would stop the program's kernels meanwhile.
assert re.search(r"\.maxntid (\d+)", ptx.split(".entry gpucoll_move(")[1])[1] == "640"

# A turn's accesses lie between two alias fences: after the credit is seen, and before it is given.
turn = ptx.split(".entry gpucoll_multicast(")[1].split(".entry ")[0]
order = "".join(
    {"fence": "F", "multimem.st.rele": "P"}.get(found, "M")
    for found in re.findall(r"fence(?=\.proxy)|multimem\.st\.rele|multimem", turn)
)
assert re.fullmatch("FM+FP" if multimem else "FF", order), order

# Fused kernels may be launched early, so they touch no global memory before their turn.
for name in ("gpucoll_fused", "gpucoll_short_fused") if multimem else ():
    body = ptx.split(f".entry {name}(")[1].split(".entry ")[0]
    first = re.search(r"griddepcontrol\.\w+|\.global\.|\bcall\b", body)[0]
    assert first == "griddepcontrol.wait", (name, first)

for source in (Path(__file__).parents[2] / "kernels").glob("*.cuh"):
    text = source.read_text()
    assert source.name in ("device.cuh", "gpucoll-access.cuh") or not re.search(
        r"\basm\b|__threadfence|atomic[A-Z]", text
    ), source
    assert (
        source.name
        in (
            "device.cuh",
            "frame.cuh",
            "steps.cuh",
            "multicast.cuh",
            "line_test.cuh",
            "fused_windows.cuh",
            "fused_enqueued.cuh",
            "fused_pausing.cuh",
            "trigger.cuh",
        )
        or "_control(" not in text
    ), source
