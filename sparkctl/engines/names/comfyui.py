"""ComfyUI's flags, and the count that it gives in place of metrics."""

from sparkctl.engines.projects import Project

COMFYUI = Project("Comfy-Org/ComfyUI", "0329457", abbreviates=True)
ARGUMENTS = "comfy/cli_args.py"

HOST = COMFYUI.flag("--listen", ARGUMENTS)
PORT = COMFYUI.flag("--port", ARGUMENTS)
RESERVE = COMFYUI.flag("--reserve-vram", ARGUMENTS)
CERTIFICATE = COMFYUI.flag("--tls-certfile", ARGUMENTS)

OTHERS = COMFYUI.each("queue_remaining", "server.py", "{}")
