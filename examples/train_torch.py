"""An ordinary PyTorch training job, on made-up images, with a fault that is easy to overlook.

Its DataLoader has no workers, and it reads the loss back at every step. So the GPU stands idle
while each batch is prepared. Give the loader `num_workers=4`, and record it again.
"""

from __future__ import annotations

import torch  # type: ignore[import-not-found]
from torch import nn

STEPS = 200
BATCH = 32
SIDE = 64
CLASSES = 10


def decode(index: int) -> torch.Tensor:
    generator = torch.Generator().manual_seed(index)
    return torch.randint(256, (3, 2 * SIDE, 2 * SIDE), generator=generator) / 255


def augment(image: torch.Tensor) -> torch.Tensor:
    smaller = nn.functional.interpolate(image[None], SIDE, mode="bicubic", antialias=True)[0]
    noisy = smaller.flip(2) + torch.randn_like(smaller) / 20
    return (noisy - noisy.mean()) / noisy.std()


class Images:
    def __len__(self) -> int:
        return STEPS * BATCH

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return augment(decode(index)), index % CLASSES


def build_model() -> nn.Module:
    layers = []
    for inputs, outputs in [(3, 64), (64, 64), (64, 128), (128, 128)]:
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, CLASSES))


def train_step(
    model: nn.Module, optimizer: torch.optim.Optimizer, images: torch.Tensor, labels: torch.Tensor
) -> torch.Tensor:
    loss = nn.functional.cross_entropy(model(images), labels)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss


def main() -> None:
    model = build_model().cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    loader = torch.utils.data.DataLoader(Images(), batch_size=BATCH, pin_memory=True)
    losses = []
    for images, labels in loader:
        images = images.cuda(non_blocking=True)
        labels = labels.cuda(non_blocking=True)
        loss = train_step(model, optimizer, images, labels)
        losses.append(loss.item())
    print(f"Trained for {len(losses)} steps.")


if __name__ == "__main__":
    main()
