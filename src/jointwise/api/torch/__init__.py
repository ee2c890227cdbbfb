"""The PyTorch layer, which `jointwise.torch` exports."""
