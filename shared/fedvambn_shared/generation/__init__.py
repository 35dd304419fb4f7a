"""From parameters to virtual values: questions, network and decoders, and gene counts."""
