from types import SimpleNamespace

from . import driver


class Layer:
    def __init__(self, kernel):
        self.kernel = kernel


class Sequential:
    def __init__(self, *layers):
        self.layers = layers

    def to(self, device):
        return self

    def parameters(self):
        return self.layers

    def __call__(self, tensor):
        for layer in self.layers:
            tensor = tensor.apply(layer.kernel)
        return tensor


def layer_of(kernel):
    return lambda *sizes, **options: Layer(kernel)


Linear, Conv2d = layer_of(driver.GEMM), layer_of(driver.CONVOLUTION)
ReLU = GELU = Flatten = layer_of(driver.ADD)
BatchNorm2d = MaxPool2d = layer_of(driver.REDUCE)
functional = SimpleNamespace(cross_entropy=lambda scores, labels: scores.apply(driver.REDUCE))
