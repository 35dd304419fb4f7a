"""The only way by which a number about patients leaves a site. Start reading at `door`."""
