"""The `ClientApp` that trains a plain `nn.Module`: Adam on the cross-entropy, or on the squared error."""

from typing import Any

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from torch.nn import functional

from expunge.flower import client, nets
from expunge.flower.jobs import Refusal
from expunge.flower.records import load_records

app = ClientApp()


@app.train()
def train(message: Message, context: Context) -> Message:
    """Some epochs over the site's records, with FedProx's proximal term if the strategy asks for one."""
    job, records = client.current_job(), load_records()
    config: dict[str, Any] = dict(next(iter(message.content.config_records.values())))
    if (device := config["device"]) == "cuda" and not torch.cuda.is_available():
        raise Refusal('its device is "cuda", and torch finds no GPU here')
    net = nets.build(job)
    net.load_state_dict(next(iter(message.content.array_records.values())).to_torch_state_dict())
    trained = [each for each in net.to(device).train().parameters() if each.requires_grad]
    anchors, mu = [each.detach().clone() for each in trained], config.get("proximal-mu", 0)
    optimiser, losses = torch.optim.Adam(trained, lr=config["learning_rate"]), []
    features, labels = records.features.to(device, trained[0].dtype), records.labels.to(device)
    # Batches are of nearly equal size, since BatchNorm cannot train on a last batch of one record.
    batches = max(1, round(len(records) / config["batch_size"]))
    for _ in range(config["epochs"]):
        for batch in torch.randperm(len(records)).tensor_split(batches):
            scores = nets.class_scores(job, net(features[batch]), len(batch))
            if job.regresses:
                loss = functional.mse_loss(scores, labels[batch].to(scores.dtype))
            else:
                loss = functional.cross_entropy(scores, labels[batch])
            losses.append(loss.item())
            if mu:
                loss = loss + mu / 2 * sum(
                    (p - a).square().sum() for p, a in zip(trained, anchors, strict=True)
                )
            optimiser.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            optimiser.step()
    metrics = MetricRecord({"num-examples": len(records), "train_loss": sum(losses) / len(losses)})
    return Message(
        RecordDict({"arrays": ArrayRecord(net.state_dict()), "metrics": metrics}), reply_to=message
    )
