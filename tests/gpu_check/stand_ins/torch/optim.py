from . import driver, profiler


class SGD:
    def __init__(self, parameters, lr, momentum):
        pass

    def zero_grad(self, set_to_none):
        pass

    def step(self):
        with profiler.record_function("Optimizer.step#SGD.step"):
            driver.launch(driver.ADD)
