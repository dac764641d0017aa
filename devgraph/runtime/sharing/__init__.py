"""What other libraries give: their tensors, graphs and kernels. None of them is imported."""
