"""Sound: the capture waits while a thread serves from the same weights. A piece is empty, and another fails."""

import threading

import torch

layer = torch.nn.Linear(64, 64).cuda().requires_grad_(False)
x, request = torch.randn(4, 64, device="cuda"), torch.randn(4, 64, device="cuda")
asked, served = threading.Semaphore(0), threading.Semaphore(0)


def serve():
    with torch.cuda.stream(torch.cuda.Stream()):
        while asked.acquire():
            layer(request).relu_()
            served.release()


threading.Thread(target=serve, daemon=True).start()
asked.release()
served.acquire()
layer(x)
graph, view, failing = (torch.cuda.CUDAGraph() for _ in range(3))
with torch.cuda.graph(graph, capture_error_mode="thread_local"):
    y = layer(x)
    asked.release()
    served.acquire()
with torch.cuda.graph(view):
    flat = y.flatten()
stream = torch.cuda.current_stream()
try:
    with torch.cuda.graph(failing):
        y.sum().item()
except RuntimeError:
    torch.cuda.set_stream(stream)
graph.replay()
view.replay()
print(flat.sum().item())
