import pytest
import torch

from bearing.datasets.simulated import list_demo_entries
from bearing.models.order_network import OrderNetwork, OrderRegression, create_order_network
from bearing.utils.errors import InputError
from bearing.vibration.geometry import FAULTS, parse_fault_orders
from bearing.vibration.order_image import compute_order_images
from bearing.vibration.order_layout import NOMINAL_SPEED_LAYOUT, SPEED_SEARCH_LAYOUT

SHAPE = NOMINAL_SPEED_LAYOUT.shape


def create_demo_images(seed):
    entries = list_demo_entries(recordings=3, seconds=1, sample_rate=12000, seed=seed)
    images = [
        compute_order_images(
            entry.read().samples[None],
            sample_rate=12000,
            rpm=entry.columns["rpm"],
            orders=parse_fault_orders(entry.columns),
        )
        for entry in entries
    ]
    targets = [[entry.columns["label"] == fault for fault in FAULTS] for entry in entries]
    return torch.cat([torch.from_numpy(image) for image in images]) / 255, torch.tensor(targets)


@pytest.mark.parametrize(("network", "learning_rate"), [(OrderNetwork, 0.01), (OrderRegression, 0.1)])
def test_short_training_detects_faults_in_new_recordings(network, learning_rate):
    torch.manual_seed(0)
    model = network(shape=SHAPE, outputs=3, dropout=0.1)
    optimiser = torch.optim.AdamW(model.parameters(), learning_rate)
    images, targets = create_demo_images(seed=0)
    for _ in range(60):
        optimiser.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(model(images), targets.float()).backward()
        optimiser.step()
    images, targets = create_demo_images(seed=1)
    assert torch.equal(model.eval()(images) > 0, targets)


def test_regression_trains_on_batch_of_one():
    assert OrderRegression(SHAPE).train()(torch.rand(1, *SHAPE)).shape == (1, 3)


def test_speed_search_weights_are_under_100_kb():
    assert (
        sum(weights.nbytes for weights in create_order_network(SPEED_SEARCH_LAYOUT.shape).state_dict().values())
        < 100_000
    )


def test_regression_rejects_speed_search():
    with pytest.raises(InputError, match="search_speed=false"):
        OrderRegression(SPEED_SEARCH_LAYOUT.shape)


@pytest.mark.parametrize("network", [OrderNetwork, OrderRegression])
def test_networks_reject_other_images_and_class_counts(network):
    with pytest.raises(InputError, match="image=envelope"):
        network(shape=(3, 45, 45))
    with pytest.raises(InputError, match="not 10 classes"):
        network(shape=SHAPE, outputs=10)
