"""What the stop on a NaN's op and the probe agree on."""

OP_PATHS = "__tensorsight_op__"  # a local of the frame that stops there: the paths of its operands and result
