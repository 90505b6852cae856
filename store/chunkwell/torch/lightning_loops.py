"""Tells Lightning's loops when a loader's length changes. They count its batches only once."""

from types import FrameType
from typing import Any


def recount(loader: Any, caller: FrameType) -> None:
    """`caller` is a method of a loop, which is about to run an epoch of the loader."""
    loop, names = caller.f_locals["self"], caller.f_globals
    trainer, combined, is_fit = loop.trainer, loop._combined_loader, hasattr(loop, "epoch_loop")
    stage = names["RunningStage"].TRAINING if is_fit else trainer.state.stage
    limit = getattr(trainer, f"limit_{stage.dataloader_prefix}_batches")
    counts = combined.limits if is_fit else loop._max_batches
    for place, one in enumerate(combined.flattened):
        if one is loader:
            counts[place] = names["_parse_num_batches"](stage, len(loader), limit)
    if is_fit and (total := names["sized_len"](combined)) is not None:
        _set_training_batches(loop, total)


def _set_training_batches(loop: Any, total: int) -> None:
    trainer, progress = loop.trainer, loop.epoch_loop.batch_progress
    if loop.restarting and progress.is_last_batch:
        # Lightning knows that a checkpoint's epoch had ended by comparing its count with the total.
        shift = total - progress.current.ready
        for count in "ready", "started", "processed", "completed":
            setattr(progress.current, count, getattr(progress.current, count) + shift)
    if total != loop.max_batches:
        loop.max_batches = loop._data_fetcher.length = total
        if isinstance(trainer.val_check_interval, float) and trainer.val_check_batch is not None:
            trainer.val_check_batch = max(int(total * trainer.val_check_interval), 1)


def trainers_call(setting_up: FrameType) -> Any:
    """Returns the Trainer's method, such as "fit", that a loader is being set up for, or None."""
    trainer = setting_up.f_back and setting_up.f_back.f_locals.get("trainer")
    return trainer and trainer.state.fn
