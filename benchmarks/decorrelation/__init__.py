"""MSLAE against KLD-MSLAE, as the target decorrelates from the input: `python -m benchmarks.decorrelation`.

Viñals and Thiran (2023) found that MSLAE alone darkens in vivo images, and that their KL term prevents it.
`scenes` simulates one set of tissues at each level of motion and noise, `runs` trains and scores a U-Net, and
`figure` draws the scores. The defaults suit a CPU. On an accelerator, raise the sizes that `--help` lists.
"""
