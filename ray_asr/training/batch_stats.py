"""Statistics of one batch, gathered over all ranks."""

from dataclasses import dataclass

from ray_asr.data.packing import Batch
from ray_asr.training.collectives import gather_objects


@dataclass(frozen=True)
class GlobalBatchStats:
    paths: list[str]
    unreadable: dict[str, str]  # path to reason
    token_count: int
    frame_count: int
    audio_sec: float
    stop_requested: bool

    @classmethod
    def gather(cls, batch: Batch, stop_requested: bool) -> GlobalBatchStats:
        local = cls(
            paths=[path for window in batch.windows for path in window.paths],
            unreadable=batch.unreadable,
            token_count=sum(window.label.target_count for window in batch.windows),
            frame_count=sum(len(window.features) for window in batch.windows),
            audio_sec=sum(window.audio_sec for window in batch.windows),
            stop_requested=stop_requested,
        )
        ranks = gather_objects(local)
        return cls(
            paths=[path for rank in ranks for path in rank.paths],
            unreadable={path: reason for rank in ranks for path, reason in rank.unreadable.items()},
            token_count=sum(rank.token_count for rank in ranks),
            frame_count=sum(rank.frame_count for rank in ranks),
            audio_sec=sum(rank.audio_sec for rank in ranks),
            stop_requested=any(rank.stop_requested for rank in ranks),
        )
