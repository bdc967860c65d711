"""A label for a review, and how likely the model finds each label."""

from formcast import generate, models

model = models.transformers("gpt2", "cpu")
classify = generate.choice(model, ["Positive", "Negative"])
prompt = "Review: This restaurant was very bad!\nLabel:"
label = classify(prompt)
probabilities = classify.probabilities(prompt)
print(label, probabilities)
