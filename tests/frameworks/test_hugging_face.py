"""Models of transformers and PEFT, made from small configurations, through each kind of folder."""

import copy
import os
from pathlib import Path

import peft
import pytest
import tensord
import tokenizers
import torch
import transformers
from harness import BUILD, TENSORCTL, code_blocks, run
from transformers import AutoModelForCausalLM, AutoTokenizer

SIZES = {"vocab_size": 64, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
LLAMA = SIZES | {"intermediate_size": 32, "num_key_value_heads": 2}
MODELS = {
    "tied": ("Llama", "ForCausalLM", LLAMA | {"tie_word_embeddings": True}),
    "experts": ("Mixtral", "ForCausalLM", LLAMA | {"num_local_experts": 2}),
    "two ties": ("Bert", "ForMaskedLM", SIZES | {"intermediate_size": 32}),
    "four names": ("T5", "ForConditionalGeneration", SIZES | {"d_ff": 32, "d_kv": 8}),
}
TOKENS = torch.tensor([[1, 5, 9]])


def build(kind="tied"):
    family, task, sizes = MODELS[kind]
    config = getattr(transformers, f"{family}Config")(**sizes)
    return getattr(transformers, family + task)(config).eval()


def make_tokenizer():
    words = tokenizers.models.WordLevel({"?": 0, "Hello": 1, "world": 2}, unk_token="?")
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    templates = {"default": "{{ 1 }}", "tools": "{{ 2 }}"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=templates)


def logits(model):
    more = {"decoder_input_ids": TOKENS} if model.config.is_encoder_decoder else {}
    return model(TOKENS, **more).logits


def assert_loads(folder, model):
    loaded, report = type(model).from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    assert torch.equal(logits(loaded), logits(model))
    assert loaded.num_parameters() == model.num_parameters()
    tokenizer = AutoTokenizer.from_pretrained(folder)
    assert tokenizer.chat_template == make_tokenizer().chat_template


@pytest.fixture
def daemon():
    with tensord.serve(no_gpu=True) as daemon:
        yield daemon


@pytest.fixture
def store(daemon):
    with daemon.connect() as store:
        yield store


@pytest.mark.parametrize("way", ["folder", "model", "state dict"])
@pytest.mark.parametrize("kind", MODELS)
def test_a_model_loads_from_each_kind_of_folder(daemon, store, kind, way):
    model, tokenizer = build(kind), make_tokenizer()
    if way == "folder":
        model.save_pretrained("m", max_shard_size="4KB")
        tokenizer.save_pretrained("m")
        assert Path("m/model.safetensors.index.json").exists()
        run(TENSORCTL, "-s", daemon.address, "send", "m", "--device=SHM:0")
    elif way == "model":
        store.send("m", model, files=tokenizer, device="SHM:0")
    else:
        store.send("m", model.state_dict(), files=[model.config, tokenizer], device="SHM:0")
    assert store.stat("m").nbytes == sum(weight.nbytes for weight in model.parameters())

    mapped, copied = store.fetch("m"), store.fetch("m", mode="copy")
    assert (mapped.folder() / "model.safetensors").samefile(mapped.info.path)
    run(TENSORCTL, "-s", daemon.address, "get", "m", "-o", "out/")
    store.remove("m")
    for folder in mapped.folder(), copied.folder(), "out":
        assert_loads(folder, model)


@pytest.mark.parametrize("shared", ["head", "layer"])
def test_a_tie_that_transformers_would_not_make_loses_no_name(store, shared):
    config = transformers.LlamaConfig(**LLAMA, tie_word_embeddings=shared != "head")
    model = transformers.LlamaForCausalLM(config).eval()
    if shared == "head":
        model.lm_head.weight = model.model.embed_tokens.weight
    else:
        model.model.layers[0].mlp.up_proj = model.model.layers[0].mlp.gate_proj
    store.send("m", model.state_dict(), files=config, device="SHM:0")
    bundle = store.fetch("m", mode="in_place")
    assert torch.equal(logits(AutoModelForCausalLM.from_pretrained(bundle.folder())), logits(model))


def test_a_tied_adapter_loses_no_name(store):
    base = build()
    config = peft.LoraConfig(modules_to_save=["embed_tokens", "lm_head"], ensure_weight_tying=True)
    tuned = peft.get_peft_model(copy.deepcopy(base), config).eval()
    store.send("lora", peft.get_peft_model_state_dict(tuned), files=config, device="SHM:0")
    bundle = store.fetch("lora", mode="in_place")
    assert bundle.info.ties
    assert torch.equal(logits(peft.PeftModel.from_pretrained(base, bundle.folder())), logits(tuned))


def test_a_loaded_model_outlasts_its_bundle(store):
    model = build()
    store.send("m", model, device="SHM:0")
    bundle = store.fetch("m")
    loaded = AutoModelForCausalLM.from_pretrained(bundle.folder())
    del bundle
    with store.publisher("m") as publisher:
        for _ in range(3):
            publisher.send(build())
    assert torch.equal(logits(loaded), logits(model))


@pytest.mark.parametrize("way", ["folder", "model", "state dict"])
def test_an_adapter_loads_from_each_kind_of_folder(daemon, store, way):
    build().save_pretrained("base")
    config = peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    tuned = peft.get_peft_model(AutoModelForCausalLM.from_pretrained("base"), config).eval()
    if way == "folder":
        tuned.save_pretrained("lora")
        store.send("lora", Path("lora"), device="SHM:0")
    elif way == "model":
        store.send("lora", tuned, device="SHM:0")
    else:
        state = peft.get_peft_model_state_dict(tuned)
        store.send("lora", state, files=tuned.peft_config["default"], device="SHM:0")
    bundle = store.fetch("lora")
    assert all("lora_" in name for name in bundle)
    run(TENSORCTL, "-s", daemon.address, "get", "lora", "-o", "out/")
    for folder in bundle.folder(), "out":
        base = AutoModelForCausalLM.from_pretrained("base")
        assert not torch.equal(logits(base), logits(tuned))
        assert torch.equal(logits(peft.PeftModel.from_pretrained(base, folder)), logits(tuned))
    assert torch.equal(logits(AutoModelForCausalLM.from_pretrained(bundle.folder())), logits(tuned))


def test_what_saves_no_weights_is_no_model(store):
    with pytest.raises(TypeError, match="files="):
        store.send("m", make_tokenizer())


def test_the_guide(daemon, monkeypatch):
    build().save_pretrained("tiny")
    make_tokenizer().save_pretrained("tiny")
    monkeypatch.setenv("TENSORD_ADDR", daemon.address)
    program = "".join(code_blocks("guides/hugging-face.md", "python"))
    names = {}
    exec(program.replace("HuggingFaceTB/SmolLM2-135M-Instruct", "tiny"), names)
    assert torch.equal(logits(names["actor"]), logits(names["tuned"].eval()))

    script = "".join(code_blocks("guides/hugging-face.md"))
    run("sh", "-ec", script, env=os.environ | {"PATH": f"{BUILD}/bin:{os.environ['PATH']}"})
    assert names["store"].fetch("my-model").files.keys() >= {"config.json", "tokenizer.json"}
    names["store"].close()
