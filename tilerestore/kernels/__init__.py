"""Fast arithmetic that knows no optics: the vector type, compilation, convolution, the FFT and network layers."""
