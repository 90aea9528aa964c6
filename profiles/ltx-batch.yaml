# A job: the model stops, each Spark renders one clip at a time, and the model comes back.
#
#   sparkctl run ltx-batch --each prompts.txt -- python -m ltx_pipelines.distilled \
#     --prompt '${item}' --output-path 'clip-${job_id}-${item_number}.mp4' --num-frames 73
#
# Add the pipeline's --transformer-path and its other paths. Before the `--`, `--fetch 'clip-*.mp4' --to clips`
# brings the clips to the controller, and `--until 07:00` has the model back by then.
#
# You need, on every node: github.com/Lightricks/LTX-2 at ~/LTX-2 with its virtual environment in
# ~/LTX-2/.venv, and the weights of Lightricks/LTX-2.5.
description: A batch of LTX clips over all Sparks, for `sparkctl run`
job:
  nodes: all
  exclusive: true
  cwd: ~/LTX-2
  build:
    binary: ~/LTX-2/.venv/bin/python
  memory:
    needs: 32GiB
