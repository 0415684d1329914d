"""Code generators and runtimes for the devices that run chains."""

SCHEDULES = "auto", "native", "vmap", "cuda"
