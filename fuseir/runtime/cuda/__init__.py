"""The runtime's side of `fuseir.ir.cuda_frame`. It needs the CUDA driver and nothing else."""
