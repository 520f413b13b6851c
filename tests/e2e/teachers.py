"""What TRL and plain PyTorch make of a student and its teacher."""

import random

import python_stack as stack
import torch

DISTILL = {
    "train.objective": "distill",
    "train.batch_size": 4,
    "train.learning_rate": 3e-3,
    "train.warmup": 0,
    "data.shuffle": False,
    "distill.on_policy": 0,
}


def completion_rows(count):
    draw = random.Random(0)

    def word():
        return "".join(draw.choices("abcdefgh", k=draw.randint(2, 12)))

    return [{"prompt": word() + ":", "completion": word()} for _ in range(count)]


def train_with(trainer_class, config_class, student, teacher, rows, folder, collate=None, **settings):
    """Two epochs, in order. Returns a line for each step."""
    import datasets

    arguments = config_class(
        output_dir=folder,
        per_device_train_batch_size=DISTILL["train.batch_size"],
        learning_rate=DISTILL["train.learning_rate"],
        num_train_epochs=2,
        lr_scheduler_type="cosine",
        logging_steps=1,
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        **settings,
    )
    trainer = trainer_class(
        model=student,
        teacher_model=teacher,
        args=arguments,
        train_dataset=datasets.Dataset.from_list(rows),
        processing_class=stack.byte_tokenizer(),
        **({"data_collator": collate} if collate else {}),
    )
    trainer.train()
    return [line for line in trainer.state.log_history if "loss" in line]


def pad_rows(rows):
    def padded(values, filler):
        tensors = [torch.tensor(row) for row in values]
        return torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True, padding_value=filler)

    return {
        "input_ids": padded([row["input_ids"] for row in rows], 0),
        "attention_mask": padded([[1] * len(row["input_ids"]) for row in rows], 0),
        "labels": padded([row["labels"] for row in rows], -100),
    }


def train_with_gkd(student, teacher, rows, folder, beta):
    from trl.experimental import gkd

    settings = {"lmbda": 0.0, "beta": beta, "train_sampling_strategy": "sequential"}
    return train_with(gkd.GKDTrainer, gkd.GKDConfig, student, teacher, rows, folder, pad_rows, **settings)


def train_on_policy(student, teacher, rows, folder, **settings):
    import trl

    prompts = [{"prompt": row["prompt"]} for row in rows]
    classes = trl.DistillationTrainer, trl.DistillationConfig
    return train_with(*classes, student, teacher, prompts, folder, shuffle_dataset=False, **settings)


def divergence_from(teacher, beta, temperature=1.0):
    """A loss for python_stack.train(), over the rows that both lm_heads have."""

    def at_labels(model, rows):
        return torch.cat([stack.logits(model, row)[:-1][torch.tensor(row["labels"][1:]) >= 0] for row in rows])

    def loss_of(student, rows):
        from trl.experimental.gkd import GKDTrainer

        with torch.no_grad():
            theirs = at_labels(teacher.eval(), rows)
        own = at_labels(student, rows)
        common = min(own.size(1), theirs.size(1))
        return GKDTrainer.generalized_jsd_loss(own[:, :common], theirs[:, :common], None, beta, temperature)

    return loss_of
