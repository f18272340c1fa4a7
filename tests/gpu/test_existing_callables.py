"""`workbench.check` on models and functions that were not written for it."""

import copy

import pytest

import workbench
from workbench.testing import assert_graph_sound

pytestmark = pytest.mark.gpu


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    return torch


def test_an_encoder_with_a_mask_is_sound_and_left_as_it_was(torch):
    layer = torch.nn.TransformerEncoderLayer(32, 4, 64, batch_first=True).cuda()
    x, mask = torch.randn(2, 8, 32, device="cuda"), torch.nn.Transformer.generate_square_subsequent_mask(8, "cuda")
    before, random_state = copy.deepcopy((layer.state_dict(), x, mask)), torch.cuda.get_rng_state()

    assert_graph_sound(layer, x, src_mask=mask)

    torch.testing.assert_close((layer.state_dict(), x, mask), before, rtol=0, atol=0)
    assert torch.equal(torch.cuda.get_rng_state(), random_state)


@pytest.mark.parametrize("steps_before", [0, 2])
def test_training_goes_on_as_if_there_had_been_no_check(torch, steps_before):
    def train(checks):
        torch.manual_seed(0)
        layers = torch.nn.Linear(16, 16), torch.nn.BatchNorm1d(16), torch.nn.Dropout(), torch.nn.Linear(16, 4)
        model = torch.nn.Sequential(*layers).cuda()
        optimizer = torch.optim.Adam(model.parameters(), capturable=True)
        batch = torch.randn(32, 16, device="cuda"), torch.randint(4, (32,), device="cuda")

        def step(x, y):
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(x), y)
            loss.backward()
            optimizer.step()
            return loss.detach()

        losses = [float(step(*batch)) for _ in range(steps_before)]
        if checks:
            assert_graph_sound(step, *batch)
        return losses + [float(step(*batch)) for _ in range(3)], model[1].running_mean.tolist()

    assert train(checks=True) == train(checks=False)


def test_a_counter_in_a_module_is_named_and_put_back(torch):
    class Annealed(torch.nn.Module):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return x / self.calls

    model = Annealed()
    finding = workbench.check(model, torch.randn(8, device="cuda")).findings[0]

    assert (finding.code, vars(model).get("calls")) == ("frozen-value", None)
    assert dict(finding.excerpt)[finding.line].strip() == "return x / self.calls"


def test_after_a_capture_that_failed_the_model_still_works(torch):
    norm, x = torch.nn.BatchNorm1d(4).cuda(), torch.randn(8, 4, device="cuda")

    result = workbench.check(lambda x: torch.dropout(norm(x), 0.5, True) * float(x.max()), x)

    assert (result.verdict, result.findings[0].code, int(norm.num_batches_tracked)) == ("uncapturable", "host-sync", 0)
    assert torch.dropout(norm(x), 0.5, True).isfinite().all()


@pytest.mark.parametrize(("token", "position", "slots"), [(99, 7, 8), (0, 0, 2), (1, 1, 2)])
def test_a_decode_step_of_one_token_and_one_position_is_sound(torch, token, position, slots):
    table, cache = torch.nn.Embedding(100, 16).cuda(), torch.zeros(slots, 16, device="cuda")

    @torch.inference_mode()
    def decode(token, position):
        query = table(token)[0]
        cache[position] = query
        seen = torch.arange(slots, device="cuda") <= position
        return (query @ cache.T).masked_fill(~seen, -torch.inf).softmax(-1) @ cache

    result = assert_graph_sound(decode, torch.tensor([[token]]).cuda(), torch.tensor([position]).cuda())

    assert (result.limits, bool(cache.any())) == ([], False)


def test_beside_a_triton_kernel_a_position_is_not_raised(torch):
    from tests.gpu.programs.row_kernel import read_row

    table = torch.randn(4, 16, device="cuda")

    assert workbench.check(lambda at: read_row(table, at), torch.tensor([3]).cuda()).verdict == "sound"
    assert workbench.check(lambda at: read_row(table, at), torch.tensor([0]).cuda()).verdict == "inconclusive"


def test_a_transformers_decoder_with_a_static_cache_is_sound(torch):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=128, **sizes)).cuda().eval()
    cache = transformers.StaticCache(config=model.config, max_cache_len=2048)

    @torch.no_grad()
    def decode(token, position):
        return model(token, position_ids=position[None], cache_position=position, past_key_values=cache).logits

    inputs = torch.tensor([[17]]).cuda(), torch.tensor([0]).cuda()
    result = assert_graph_sound(decode, *inputs)

    assert "could not be varied" not in result.headline
    assert int(cache.get_seq_length()) == 0
    assert_graph_sound(model, input_ids=torch.randint(128, (2, 8)).cuda(), use_cache=False)
