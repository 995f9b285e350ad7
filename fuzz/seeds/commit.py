import pathlib
import platform

import scenes

frames = scenes.linked_frames(platform.machine())[1]
scenes.add("frames", b"", frames)
_, frames, table = scenes.linked_sites(platform.machine())
scenes.add("sites", b"", frames, table, variant=8)
scenes.add("object", b"", frames, table, pathlib.Path("code.o").read_bytes())
