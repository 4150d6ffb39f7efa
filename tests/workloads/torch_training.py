"""Trains a small network on the CPU, fed by two DataLoader workers."""

import time

import torch
from harness import say, wait_for_test
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Images(Dataset):
    def __len__(self):
        return 1_000_000

    def __getitem__(self, index):
        image = torch.rand(3, 96, 96)
        return self.augment(image), index % 10

    def augment(self, image):
        image = torch.flip(image, [2]).clamp(0.1, 0.9)
        return nn.functional.interpolate(image[None], size=32, mode="bicubic", antialias=True)[0]


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(3, 16, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(16, 32, 3), nn.ReLU()
        )
        self.classifier = nn.Linear(32 * 13 * 13, 10)

    def forward(self, images):
        features = self.features(images)  # features
        return self.classifier(features.flatten(1))


def train(network, optimizer, batches, seconds):
    end = time.monotonic() + seconds
    for images, labels in batches:
        loss = nn.functional.cross_entropy(network(images), labels)
        optimizer.zero_grad()
        loss.backward()  # backward
        optimizer.step()
        if time.monotonic() > end:
            break


def main():
    network = Network()
    optimizer = torch.optim.Adam(network.parameters())
    batches = iter(DataLoader(Images(), batch_size=64, num_workers=2))
    train(network, optimizer, batches, 0.5)
    wait_for_test()
    start = time.thread_time()
    train(network, optimizer, batches, 5)
    say("cpu", time.thread_time() - start)


if __name__ == "__main__":
    main()
