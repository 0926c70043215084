"""gpucoll-info and gpucoll-tune as users run them, with the files that they read."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

TOPOLOGIES = Path(__file__).parents[1] / "topologies"
SCRATCH = Path(tempfile.mkdtemp())
HEADINGS = {"--topology": "gpucoll-topology 1\n", "--tuning": "gpucoll-tuning 1\n"}


def run(command, status=0, **environment):
    done = subprocess.run(
        [str(word) for word in command],
        env={**os.environ, **environment},
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        check=False,
    )
    assert done.returncode == status, (command, done.stdout)
    return done.stdout


def info(*arguments, **options):
    return run(["gpucoll-info", *arguments], **options)


def plan(node, *arguments, **options):
    return info("--topology", TOPOLOGIES / f"{node}.txt", *arguments, **options)


def expect(output, *patterns):
    for pattern in patterns:
        assert re.search(pattern, output, re.M), (pattern, output)


def saved(content):
    path = SCRATCH / f"file{len(list(SCRATCH.iterdir()))}.txt"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def nvswitch():
    expect(plan("nvswitch"), r"^to all +nvlink x 18", r"^ll128 +on", r"^nvls +on", "mlx5_7 numa 1")
    expect(plan("nvswitch", "allreduce", "8"), r"^chosen +direct")
    expect(plan("nvswitch", "allreduce", "1G"), r"^chosen +nvls ")
    expect(plan("nvswitch", "--memory", "vmm", "allreduce", "1G"), r"^chosen +nvls_bound")
    expect(
        plan("nvswitch", "allreduce", "1G", OMPI_MCA_coll_gpucoll_reproducible="1"),
        r"^chosen +direct",
    )
    expect(plan("nvswitch", "--ranks", "4096", "allreduce", "1M"), r"^chosen +(tree|ring)")


def two_sockets():
    output = plan("two-sockets", "allreduce", "256M")
    expect(output, r"^ring +0 4 2 6 1 5 3 7$", r"^nvls +off: no NVSwitch", r"^ll128 +off: NVLink")
    expect(output, r"^to the next +pcie x 1$", r"^to all +pcie x 0.438", r"^chosen +ring +simple")


def mesh():
    output = plan("mesh", "allreduce", "256M")
    expect(output, r"^to the next +nvlink x 4$", r"^to all +nvlink x 12$", r"^chosen +direct")
    expect(output, r"^ll128 +on", r"^nvls +off: no NVSwitch")
    expect(plan("mesh", "--ranks", "16", "allreduce", "64M"), r"^chosen +two_level", "0 4 8 12 1 5")


def cluster():
    """The seventh column counts connections."""
    output = plan("nvswitch", "--nodes", "1000", "allreduce", "1G")
    expect(
        output, r"^8 rails", r"^if forced +ring( +\S+){4} +2 ", r"^chosen +tree( +\S+){4} +[45] "
    )
    expect(plan("nvswitch", "--nodes", "16", "allgather", "1G"), r"^if forced +pat( +\S+){4} +7 ")
    expect(plan("nvswitch", "--nodes", "2", "scan", "8"), "it is staged", r"^chosen +chain")
    expect(plan("nvswitch", "--nodes", "1000", "allgather", "2M"), r"^chosen +ring .* it is staged")
    assert "staged" not in plan("nvswitch", "--nodes", "32", "allgather", "1G")
    held = r"A rank holds .*"
    few, many = (plan("nvswitch", "--nodes", n, "alltoall", "64G") for n in ("2", "4096"))
    assert re.search(held, few)[0] == re.search(held, many)[0]
    expect(plan("nvswitch", "--nodes", "9000", "bcast", "1", status=2), "--nodes takes 1 to 8192")


def bridge(address, buses, inside):
    return (
        f'<object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0051:[{buses}]" '
        f'pci_busid="0051:{address}" pci_type="0604 [1000:c010] [0000:0000] 00">{inside}</object>'
    )


def device(bus, kind, inside=""):
    return bridge(
        f"{bus // 8 * 8 - 2:02x}:{bus % 8:02x}.0",
        f"{bus:02x}-{bus:02x}",
        f'<object type="PCIDev" pci_busid="0051:{bus:02x}:00.0" '
        f'pci_type="{kind} [0000:0000] 00">{inside}</object>',
    )


def socket(number):
    """A root port, and under it a switch with two of the simulator's GPUs and a NIC."""
    bus = 0x10 + 8 * number
    sets = " ".join(
        f'{name}="{1 << number:#x}"'
        for name in ("cpuset", "complete_cpuset", "nodeset", "complete_nodeset")
    )
    verbs = f'<object type="OSDev" name="mlx5_{number}" osdev_type="3"/>'
    devices = device(bus, "0302 [10de:2330]") + device(bus + 1, "0207 [15b3:1021]", verbs)
    devices += device(bus + 4, "0302 [10de:2330]")
    buses = f"{bus - 3:02x}-{bus + 4:02x}"
    port = bridge(f"{number:02x}:01.0", buses, bridge(f"{bus - 3:02x}:00.0", buses, devices))
    return (
        f'<object type="Package" os_index="{number}" {sets}>'
        f'<object type="NUMANode" os_index="{number}" {sets}/>'
        f'<object type="PU" os_index="{number}" {sets}/>'
        f'<object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0051:[{buses}]">{port}'
        "</object></object>"
    )


def discovery():
    sets = " ".join(
        f'{prefix}{name}="0x3"'
        for prefix in ("", "complete_", "allowed_")
        for name in ("cpuset", "nodeset")
    )
    machine = saved(
        '<?xml version="1.0"?>\n<topology version="2.0">'
        f'<object type="Machine" os_index="0" {sets}>{socket(0)}{socket(1)}</object></topology>'
    )
    node = {"HWLOC_XMLFILE": str(machine), "GPUCOLL_SIM_DEVICES": "4"}
    found = SCRATCH / "found.txt"
    output = info("--save-topology", found, GPUCOLL_SIM_LINKS="mesh", **node)
    expect(
        output,
        "^gpu 0051:14:00.0 numa 0 pcie-switch 0051:0d:00.0 nvswitch-links 0 multicast no$",
        "^gpu 0051:18:00.0 numa 1 pcie-switch 0051:15:00.0",
        "^nvlink 0051:10:00.0 0051:1c:00.0 6$",
        "^nic 0051:19:00.0 mlx5_1 numa 1 pcie-switch 0051:15:00.0$",
    )
    assert info("--topology", found) == output
    before = found.read_text()
    expect(info("--save-topology", found, status=2), "File exists")
    assert found.read_text() == before
    expect(info(**node), "nvswitch-links 18 multicast yes", r"^nvls +on")
    expect(info(GPUCOLL_SIM_DEVICES="8", GPUCOLL_SIM_LINKS="ring"), r"^ring +0 3 6 1 4 7 2 5$")
    expect(info(), r"^nvls +off: multicast needs two GPUs")


def parameters():
    output = info(OMPI_MCA_coll_gpucoll_protocol="ll128", OMPI_MCA_coll_gpucoll_channels="7")
    expect(output, "protocol = ll128$", "channels = 7$", "algorithm = auto$", "^launch_us .*# meas")
    version = run(["pkg-config", "--modversion", "gpucoll"])
    assert info("--version") == f"gpucoll {version}" and output.startswith(f"gpucoll {version}")
    slow_switch = saved(HEADINGS["--tuning"] + "multicast_link_share 0.1\n")
    expect(plan("nvswitch", "--tuning", slow_switch, "allreduce", "1G"), r"^chosen +direct")
    for arguments in (["allreduce"], ["allreduce", "1X"], ["sum", "1"], ["--ranks", "0"]):
        expect(info(*arguments, status=2), "^gpucoll-info: ")


def carriers():
    def carried(on_a_node, between, *patterns, **environment):
        rows = f"^on a node +{on_a_node}\nbetween nodes +{between}$"
        expect(info(OMPI_MCA_opal_cuda_support="0", **environment), rows, *patterns)

    carried("gpucoll", "gpucoll", "^Open MPI is not CUDA-aware", "^pml_gpucoll_enable = ")
    carried("gpucoll", "Open MPI", OMPI_MCA_pml_gpucoll_across_nodes="open_mpi")
    carried("nobody", "nobody", "off: pml_gpucoll_enable is 0", OMPI_MCA_pml_gpucoll_enable="0")
    carried("nobody", "nobody", "off: the coll parameter", OMPI_MCA_coll="^gpucoll")


def files_as_typed():
    tuning = HEADINGS["--tuning"] + "launch_us 3.5\nnvlink_gbps 40\n"
    for option, clean in (
        ("--topology", (TOPOLOGIES / "mesh.txt").read_text()),
        ("--tuning", tuning),
    ):
        expected = info(option, saved(clean))
        for typed in (
            clean.replace("\n", "\r\n"),
            clean.replace("\n", "\r"),
            clean.upper(),
            "\ufeff" + clean.rstrip(),
            clean.replace("\n", " # a remark\n\n \t\n"),
            clean.replace(" ", "\t "),
            clean.replace("numa ", "numa=").replace("_us ", "_us = "),
            clean.replace("0000:", "00000000:"),
            clean.replace("0000:", ""),
        ):
            assert info(option, saved(typed)) == expected, typed


def bad_files():
    pair = "gpu 01:00.0\ngpu 02:00.0\n"
    for option, text, line, cause in (
        ("--tuning", "\nlunch_us 3", 3, 'no constant is named "lunch_us"'),
        ("--tuning", "launch_us 3,5", 2, "not a number"),
        ("--tuning", "launch_us nan", 2, "not a number"),
        ("--tuning", "launch_us", 2, "lacks its number"),
        ("--tuning", "pcie_gbps 0", 2, "must be from"),
        ("--tuning", "launch_us 3 us", 2, '"us" follows the number'),
        ("--tuning", "launch_us 3\r\nLAUNCH_US 4", 3, "given twice"),
        ("--topology", "cpu 0", 2, "none of gpu, nic, nvlink"),
        ("--topology", "gpu", 2, "not a PCI address"),
        ("--topology", "gpu 0000:100:00.0", 2, "not a PCI address"),
        ("--topology", "gpu 01:00.0 numa", 2, "lacks its number"),
        ("--topology", "gpu 01:00.0 numa 0.5", 2, "whole number"),
        ("--topology", "gpu 01:00.0 multicast maybe", 2, "yes or no"),
        ("--topology", "gpu 01:00.0\ngpu 0000:01:00.0", 3, "listed twice"),
        ("--topology", "nic 01:00.0", 2, "needs a name"),
        ("--topology", pair + "nvlink 01:00.0 03:00.0 1", 4, "no earlier line lists GPU 03:00.0"),
        ("--topology", pair + "nvlink 01:00.0 01:00.0 1", 4, "to itself"),
        ("--topology", pair + "nvlink 01:00.0 02:00.0 19", 4, "from 1 to 18"),
        ("--topology", "".join(f"gpu {bus:x}:00.0\n" for bus in range(33)), 34, "at most 32"),
    ):
        path = saved(HEADINGS[option] + text)
        expect(info(option, path, status=2), re.escape(f"{path}, line {line}: ") + ".*" + cause)
    for content, cause in (
        ("", 'line 1: the file must begin with "gpucoll-tuning 1"'),
        (HEADINGS["--topology"], "must begin with"),
        ("gpucoll-tuning 2", "version 2 needs a newer gpucoll"),
        (HEADINGS["--tuning"].encode("utf-16"), "not UTF-8"),
        ("#" * 2_000_000, "larger than 1 MiB"),
    ):
        expect(info("--tuning", saved(content), status=2), cause)
    expect(info("--tuning", SCRATCH / "absent", status=2), "absent: No such file")


def tune():
    tuned = SCRATCH / "tuned.txt"
    command = ["mpirun", "--bind-to", "none", "-n", "2", "gpucoll-tune"]
    output = run([*command, tuned], GPUCOLL_SIM_DEVICES="2")
    fitted, built_in = re.findall(r"factor of ([\d.]+); built in, ([\d.]+)\.", output)[-1]
    assert float(fitted) < float(built_in), output
    expect(info("--tuning", tuned), "^launch_us .*the tuning file", "^pcie_gbps .*NCCL")
    expect(run([*command, "--check", tuned]), "^allgather +16 ", "simulator's times")
    before = tuned.read_text()
    expect(run([*command, tuned], status=2), "File exists")
    assert tuned.read_text() == before
    unmapped = run([*command, "--check"], status=2, OMPI_MCA_gpuproxy="^ipc")
    expect(unmapped, "no kernel can run its calls: .")


def targets():
    command = [sys.executable, Path(__file__).parents[2] / "contrib/bench/targets.py", SCRATCH]
    expect(run(command, status=1), "holds no CSV file")
    heading = "device,ranks,collective,loop,bytes,contender,value,unit,result\n"
    rows = [
        "8,gpucoll,11,us,right",
        "8,floor,10,us,right",
        "8,nccl,22,us,right",
        "128,gpucoll,15,us,right",
        "128,floor,10,us,right",
        "128,nccl,1,us,wrong",
    ]
    table = SCRATCH / "default-mps-4.csv"
    table.write_text(heading + "".join(f"GPU,4,allreduce,tight,{row}\n" for row in rows))
    expect(
        run(command),
        r"^default-mps, tight, to 4 MiB.* 1.10 to 1.50 .* MISSED in 1 of 2, most at .* 128 B$",
        r"^tight: nccl / gpucoll +2.00 to 2.00 .* met$",
        r"^default, tight, to 4 MiB.* not measured$",
    )
    rows = [
        "alltoallw,transpose-y,8192,gpucoll,12,us,right",
        "alltoall,transpose-y,8192,gpucoll,10,us,right",
        "alltoallw,transpose-z,8192,gpucoll,12,us,right",
        "alltoall,transpose-z,8192,gpucoll,1,us,wrong",
    ]
    (SCRATCH / "collectives-4.csv").write_text(heading + "".join(f"GPU,4,{row}\n" for row in rows))
    expect(run(command), r"^collectives: subarrays / contiguous +1.20 to 1.20 .* met$")
    table.write_text("a,b\n1,2\n")
    expect(run(command, status=1), "has no column 'result'")


globals()[sys.argv[1]]()
