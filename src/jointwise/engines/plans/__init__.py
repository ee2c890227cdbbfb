"""Plans, and the kernels that run them. They belong to no engine: any engine may write one."""
