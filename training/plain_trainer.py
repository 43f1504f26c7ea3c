"""Train HAAV with the stock `Trainer`, straight from pixels.

    python training/plain_trainer.py DATASET OUTPUT_DIR [ENCODER]

Every epoch encodes the photos again, which suits a GPU. `kaug train` encodes them once.
"""

import sys

from transformers import Trainer, TrainingArguments

from kaug_hf import HAAVModel, HAAVProcessor
from kaug_hf.data.captions import load_captions
from kaug_hf.knowledge.build import build_store
from kaug_hf.knowledge.encoders import DEFAULT_ENCODER
from kaug_hf.knowledge.sources import caption_entries
from kaug_hf.processors.caption_tokenizer import train_tokenizer
from kaug_hf.training.data import CaptionCollator


def main(dataset: str, output_dir: str, encoder: str = DEFAULT_ENCODER) -> None:
    photos = load_captions(dataset)["train"]
    tokenizer = train_tokenizer((caption for group in photos["captions"] for caption in group), 4096)
    model = HAAVModel.from_encoder(encoder, vocab_size=len(tokenizer))
    model.set_tokenizer(tokenizer)
    model.set_knowledge(build_store(caption_entries(photos), encoder))
    model.generation_config.update(num_beams=5, max_new_tokens=40)
    processor = HAAVProcessor(tokenizer, model.config.retriever_config.pixel_settings)
    collator = CaptionCollator(processor)

    sample = collator(list(photos.shuffle(seed=0).take(min(len(photos), 64))))
    model.fit_features(model.read_views(sample["pixel_values"], image_ids=sample["image_ids"]))

    args = TrainingArguments(
        output_dir,
        num_train_epochs=10,
        per_device_train_batch_size=24,
        learning_rate=1e-3,
        warmup_steps=0.06,
        save_strategy="no",
        hub_private_repo=True,  # should you push it: the store holds your captions
        remove_unused_columns=False,  # the collator reads `image_id`, `image` and `captions`
    )
    trainer = Trainer(model, args, collator, photos, processing_class=processor)
    trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    main(*sys.argv[1:])
