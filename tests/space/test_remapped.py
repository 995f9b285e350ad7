"""An image is a module even after its pages have been moved off its file."""

import pathlib

import pytest

from support import cores, harness, scenes

HERE = pathlib.Path(__file__).parent


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("remapped")
    return (scenes.build(folder / "program", scenes.SOURCES / "scenes.c"),
            scenes.build(folder / "remap.so", "-shared", "-fPIC", HERE / "remap.c"))


@pytest.mark.parametrize("onto", ["memory", "memfd"])
@pytest.mark.parametrize("part", ["all", "headers", "code", "data"])
def test_remapped_images_keep_their_tables_and_names(built, tmp_path, onto, part):
    program, library = built
    words = [f"LD_PRELOAD={library}", f"REMAP_ONTO={onto}", f"REMAP_PART={part}"]
    with scenes.scene(harness.tool("env"), *words, program, "threads", folder=tmp_path) as process:
        maps = pathlib.Path(f"/proc/{process.pid}/maps").read_text().splitlines()
        left = sum(line.endswith(str(program)) for line in maps)
        assert left == 0 if part == "data" else 0 < left < 5
        live = scenes.stack(process.pid)[0]
        core = scenes.stack(cores.kernel_core(process, tmp_path))[0]
    for threads in (live, core):
        scenes.assert_exact(threads, process.expected)
        main = scenes.frames(threads[process.pid])
        assert {"park", "main", "_start"} <= {frame.get("function") for frame in main}
        assert {frame["module"].split("/")[-1] for frame in main} == {"program", "libc.so.6"}
