"""The network, its data and its training loop. Only `load_data` knows about Expunge."""

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader

from expunge.flower import load_records


class Net(nn.Module):
    """A small convolutional network for grey digits of 8 × 8 pixels."""

    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(1, 16, 3, padding=1)
        self.norm = nn.BatchNorm2d(16)
        self.conv2 = nn.Conv2d(16, 32, 3, padding=1)
        self.dropout = nn.Dropout(0.1)
        self.fc = nn.Linear(32 * 2 * 2, 10)

    def forward(self, images):
        x = functional.max_pool2d(functional.relu(self.norm(self.conv1(images))), 2)
        x = functional.max_pool2d(functional.relu(self.conv2(x)), 2)
        return self.fc(self.dropout(x.flatten(1)))


def load_data(batch_size):
    """This site's records of the people who are in the model."""
    return DataLoader(load_records(), batch_size=batch_size, shuffle=True)


def train(net, trainloader, epochs, lr, device):
    """Train the network in place, and return its mean loss."""
    net.to(device).train()
    optimizer, losses = torch.optim.SGD(net.parameters(), lr=lr, momentum=0.9), []
    for _ in range(epochs):
        for images, labels in trainloader:
            optimizer.zero_grad()
            loss = functional.cross_entropy(net(images.to(device)), labels.to(device))
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    return sum(losses) / len(losses)
