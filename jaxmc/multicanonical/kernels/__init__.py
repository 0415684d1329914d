"""What runs on the device: the interface of a kernel, the kinds of move, and packed sweeps."""
