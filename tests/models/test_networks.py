import lightning
import pytest
import timm
import torch
import torchvision

import bearing
from bearing import InputError
from bearing.config.presets import list_presets
from bearing.models.backbones import DeterministicAdaptiveAvgPool2d

SMALL = ["data.recordings=1", "data.seconds=1", "loader.batch_size=4"]
QUIET = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)


def build_module(*arguments):
    return bearing.build(*SMALL, *arguments)[1]


def fit_two_steps(*arguments, before_fit=lambda module: None):
    data, module = bearing.build(*SMALL, *arguments)
    before_fit(module)
    lightning.Trainer(max_steps=2, num_sanity_val_steps=0, **QUIET).fit(module, data)
    return data, module


@pytest.mark.parametrize("model", ["squeezenet", "alexnet", "compact", "twodpca", "pca"])
@pytest.mark.parametrize("image", list_presets("image"))
def test_every_transform_trains_with_every_model(image, model):
    overrides = {"recurrence": ["image.size=32"], "envelope": ["data.seconds=5"]}.get(image, [])
    overrides += ["model.image_size=64"] if model in ("squeezenet", "alexnet") else []
    data, module = fit_two_steps(f"image={image}", f"model={model}", *overrides)
    assert module.logits.shape == (len(data.dataset("validation")), 4)
    assert module.logits.isfinite().all()


def test_timm_backbone_is_selected_by_name():
    data, module = fit_two_steps("model=timm", "model.backbone=test_resnet", "image.planes=channels")
    assert module.create_checkpoint().restore_model()[1](next(iter(data.test_dataloader()))[0]).shape == (4, 4)
    with pytest.raises(InputError, match="list_models"):
        build_module("model=timm", "model.backbone=no_such_net")


def test_timm_backbone_uses_its_declared_normalization():
    declared = timm.get_pretrained_cfg("test_resnet")
    assert declared.mean != (0.485, 0.456, 0.406)
    canvas = build_module("model=timm", "model.backbone=test_resnet").classifier.network.canvas
    assert canvas.mean.flatten().tolist() == pytest.approx(declared.mean)
    assert canvas.deviation.flatten().tolist() == pytest.approx(declared.std)


def test_timm_weights_adapt_to_the_channel_count():
    state = torchvision.models.resnet18().state_dict()
    torch.save(state, "resnet18.pth")
    backbone = build_module(
        "model=timm", "model.weights=resnet18.pth", "image.planes=channels"
    ).classifier.network.features[0]
    assert backbone.conv1.weight.shape[1] == 10
    assert torch.allclose(backbone.conv1.weight[:, :3], 0.3 * state["conv1.weight"])
    assert torch.equal(backbone.layer4[1].conv2.weight, state["layer4.1.conv2.weight"])


@pytest.mark.parametrize("shape", [(1, 1), (2, 5), (6, 6), (7, 13), (20, 9)])
def test_deterministic_pooling_matches_adaptive_average_pooling(shape):
    images = torch.randn(2, 3, *shape)
    torch.testing.assert_close(DeterministicAdaptiveAvgPool2d(6)(images), torch.nn.AdaptiveAvgPool2d(6)(images))


def test_pretrained_features_match_torchvision_and_can_be_frozen():
    reference, heads = torchvision.models.squeezenet1_1().eval(), []
    torch.save(reference.state_dict(), "weights.pth")
    _, module = fit_two_steps(
        "model.weights=weights.pth",
        "model.freeze=true",
        "model.head_factor=7",
        before_fit=lambda module: heads.append(module.classifier.network.head[1].weight.clone()),
    )
    network, images = module.classifier.network.eval(), torch.randn(2, 3, 64, 64)
    assert torch.allclose(network.features(images), reference.features(images).mean(dim=(2, 3)), atol=1e-5)
    assert not torch.equal(network.head[1].weight, heads[0])
    assert module.trainer.optimizers[0].param_groups[0]["max_lr"] == pytest.approx(7 * module.hparams.learning_rate)


def test_weights_file_is_loaded_or_rejected_with_a_cause():
    state = build_module("model=compact", "seed=5").classifier.network.state_dict()
    torch.save(state, "compact.pth")
    torch.testing.assert_close(
        build_module("model=compact", "model.weights=compact.pth").classifier.network.state_dict(), state
    )
    for weights, message in [("absent.pth", "not a file"), ("imagenet", "no ImageNet weights")]:
        with pytest.raises(InputError, match=message):
            build_module("model=compact", f"model.weights={weights}")


def test_weights_missing_a_layer_are_rejected(tmp_path):
    with torch.device("meta"):
        shapes = torchvision.models.alexnet().state_dict()
    torch.save(
        {name: torch.zeros(tensor.shape) for name, tensor in shapes.items() if "features" in name}, "features.pth"
    )
    with pytest.raises(InputError, match=r"classifier\.1\.weight.*model\.random_dense=true"):
        build_module("model=alexnet", "model.head=dense", "model.weights=features.pth")
    with pytest.raises(InputError, match=r"has no features\.0\.weight"):
        build_module("model=squeezenet", "model.weights=features.pth")
    module = build_module("model=alexnet", "model.head=dense", "model.weights=features.pth", "model.random_dense=true")
    assert not module.classifier.network.features[0].weight.any()


def test_failed_weights_download_raises_an_error(monkeypatch):
    monkeypatch.setattr(
        torchvision.models.SqueezeNet1_1_Weights.IMAGENET1K_V1.value, "url", "http://127.0.0.1:9/w-00.pth"
    )
    with pytest.raises(InputError, match=r"model\.weights=FILE"):
        build_module("model.weights=imagenet")
