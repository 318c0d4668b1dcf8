"""Healthy: a pretrained language model answers one prompt after another."""

from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "distilbert/distilgpt2"

tokenizer, model = AutoTokenizer.from_pretrained(NAME), AutoModelForCausalLM.from_pretrained(NAME)
answers = []
for number in range(8):
    prompt = tokenizer([f"Story {number} begins on a cold night, when"] * 4, return_tensors="pt")
    answers.extend(tokenizer.batch_decode(model.generate(**prompt, max_new_tokens=24, do_sample=True)))
