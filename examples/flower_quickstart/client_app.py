"""An ordinary Flower ClientApp. Expunge serves the model with this module's `Net`."""

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from task import Net, load_data
from task import train as train_net

app = ClientApp()


@app.train()
def train(msg: Message, context: Context):
    """Train the received weights on this site's data, and send them back."""
    model = Net()
    model.load_state_dict(msg.content["arrays"].to_torch_state_dict())
    device = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
    trainloader = load_data(context.run_config["batch-size"])

    loss = train_net(
        model, trainloader, context.run_config["local-epochs"], msg.content["config"]["lr"], device
    )

    metrics = MetricRecord({"train_loss": loss, "num-examples": len(trainloader.dataset)})
    return Message(RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics}), reply_to=msg)
