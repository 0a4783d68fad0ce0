"""Where the pods of `launch` find their folder. `lint` knows this too, to see the user's command behind ours."""

ARCHIVE_PATH = "/shunter/folder"
WORK_PATH = "/shunter/work"
UNPACKER = "unpack.py"
# The flags keep the user's PYTHON* variables and site-packages out of the script. The command after it still gets them.
UNPACK_COMMAND = ["python3", "-I", "-S", f"{ARCHIVE_PATH}/{UNPACKER}", WORK_PATH]
