"""A single-GPU strategy that replays each training step as one CUDA graph."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch import Tensor

from bearing.data.datasets import Batch

WARM_UP_STEP_COUNT = 2


class CudaGraphStrategy(SingleDeviceStrategy):
    """Capture the forward pass, the backward pass and gradient clipping once, and replay them for every batch.

    A step on small images is several hundred kernels, which take longer to launch than to run. A replay runs no
    Python and no backward hook, so this suits only a module that does the same work in every step. The optimizer
    stays outside the graph, because the schedule changes its momentum. A network that synchronises with the host
    cannot be captured, and is trained as usual.
    """

    def __init__(self) -> None:
        super().__init__(torch.device("cuda", 0))
        self._graph: torch.cuda.CUDAGraph | None = None
        self._gradients: list[tuple[Tensor, Tensor | None]] = []
        self._is_capture_attempted = False

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        if not self._is_capture_attempted:
            self._is_capture_attempted = True
            self._capture_graph(replace(batch, images=batch.images.clone(), labels=batch.labels.clone()))

    def training_step(self, *args: Any, **kwargs: Any) -> Any:
        if self._graph is None:
            return super().training_step(*args, **kwargs)
        self._batch.images.copy_(args[0].images, non_blocking=True)
        self._batch.labels.copy_(args[0].labels, non_blocking=True)
        self._graph.replay()
        return self._loss

    def backward(self, closure_loss: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if self._graph is None:
            return super().backward(closure_loss, *args, **kwargs)
        for parameter, gradient in self._gradients:  # Lightning has just set them to None.
            parameter.grad = gradient
        return closure_loss

    def optimizer_step(self, optimizer: Any, closure: Callable[[], Any], model: Any = None, **kwargs: Any) -> Any:
        if self._graph is None:
            return super().optimizer_step(optimizer, closure, model, **kwargs)
        closure()
        return optimizer.step(**kwargs)

    def teardown(self) -> None:
        self._graph, self._gradients, self._is_capture_attempted = None, [], False
        super().teardown()

    def _capture_graph(self, batch: Batch) -> None:
        if not self._warm_up(batch):
            return
        self._batch, graph = batch, torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            self._loss = self._compute_gradients(batch)
        parameters = [parameter for group in self.optimizers[0].param_groups for parameter in group["params"]]
        self._graph, self._gradients = graph, [(parameter, parameter.grad) for parameter in parameters]

    def _warm_up(self, batch: Batch) -> bool:
        """Initialise the libraries without changing the model, and return whether the step can be captured."""
        module: Any = self.lightning_module
        buffers = [(buffer, buffer.clone()) for buffer in module.buffers()]
        stream, sync_mode = torch.cuda.Stream(), torch.cuda.get_sync_debug_mode()
        stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.random.fork_rng([self.root_device]), torch.cuda.stream(stream):
                for _ in range(WARM_UP_STEP_COUNT):
                    self._compute_gradients(batch)
                    torch.cuda.set_sync_debug_mode("error")
        except RuntimeError:
            return False
        finally:
            torch.cuda.set_sync_debug_mode(sync_mode)
            torch.cuda.current_stream().wait_stream(stream)
            module.zero_grad()
            for buffer, saved in buffers:
                buffer.copy_(saved)
        return True

    def _compute_gradients(self, batch: Batch) -> Tensor:
        module: Any = self.lightning_module
        module.zero_grad()
        loss = super().training_step(batch, 0)
        assert isinstance(loss, Tensor)
        loss.backward()
        module.configure_gradient_clipping(self.optimizers[0])
        return loss.detach()
