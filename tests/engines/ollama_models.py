"""Gives a real Ollama its models. Its own library is out of reach, so they are made from the lab's GPT-2."""

import os
import subprocess
import time

from tests.engines.settings import OLLAMA
from tests.lab.pieces import model

MODELFILE = f'''\
FROM {model.PIECE.path / model.FILE_NAME}
TEMPLATE """{model.CHAT_TEMPLATE.partition("{%")[0]}\
{{{{ range .Messages }}}}Q: {{{{ .Content }}}}
{{{{ end }}}}A:"""
PARAMETER num_thread 1
PARAMETER num_predict 16
'''


def create_models(spark, url):
    """They are `small:latest` and then `newer:1b`."""
    (spark.home / "Modelfile").write_text(MODELFILE)
    where = {"env": spark.env | {"OLLAMA_HOST": url}, "cwd": spark.home}
    for words in (["create", "small"], ["cp", "small", "newer:1b"]):
        done = subprocess.run([OLLAMA, *words], capture_output=True, text=True, **where)
        assert done.returncode == 0, done.stderr
    # A model's age is that of its manifest, in whole seconds.
    (older,) = spark.home.glob(".ollama/models/manifests/*/library/small/latest")
    os.utime(older, (time.time() - 60,) * 2)
