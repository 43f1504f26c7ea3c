"""What the benchmarks with open answers share: a language model grades them."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from kaug_hf.data.text import open_text
from kaug_hf.errors import InputError
from kaug_hf.evaluation.benchmark import Benchmark, Item, Run
from kaug_hf.evaluation.judges import Judge
from kaug_hf.metrics.counts import Counts, Scores

_OWN = "kaug_hf's own rubric"


class JudgedBenchmark(Benchmark):
    """A run's `grades` are the judge's replies, so those that it made earlier are parsed alike.

    Args:
        judge: Without one, answers are kept but not graded.
        judge_prompt: The official prompt's file, to use in place of our rubric.
    """

    rubric: ClassVar[str]
    overall: ClassVar[str]  # what the benchmark calls its main score

    def __init__(self, judge: Judge | None = None, judge_prompt: str | Path | None = None) -> None:
        self.judge = judge
        self.official, self.judge_prompt = None, _OWN
        if judge_prompt:
            with open_text(path := Path(judge_prompt)) as file:
                self.official = file.read()
            if not judge or not self.official.strip():
                raise InputError(f"{path} is empty, or there is no judge to read it; give both, or neither")
            self.judge_prompt = (
                f"{path.name} (sha256 {hashlib.sha256(self.official.encode()).hexdigest()[:12]})"
            )

    def material(self, item: Item, answer: str) -> dict[str, str]:
        """What our rubric tells the judge to expect."""
        raise NotImplementedError

    def official_request(self, prompt: str, item: Item, answer: str) -> str:
        raise NotImplementedError

    def parse(self, reply: str) -> Any:
        """The grade in a reply, or None."""
        raise NotImplementedError

    def grade_counts(self, grade: Any) -> Counts:
        raise NotImplementedError

    def rate(self, sums: Counts) -> float | None:
        raise NotImplementedError

    def request(self, item: Item, answer: str) -> str:
        if self.official:
            return self.official_request(self.official, item, answer)
        # As JSON, an answer cannot pass for another field or for the rubric.
        return f"{self.rubric}\n\n{json.dumps(self.material(item, answer), ensure_ascii=False, indent=1)}"

    def count(self, run: Run) -> dict[str, Counts]:
        if self.judge:
            if not all(item.question for item in run.items):
                raise InputError("these are grades already; give the judge the model's answers")
            replies = self.judge.grade([self.request(*pair) for pair in run.answered], self.parse)
            run.grades = {
                item.id: [reply] for (item, _), reply in zip(run.answered, replies, strict=True) if reply
            }
            run.record |= {"judge": self.judge.name, "judge_prompt": self.judge_prompt}
        counts: dict[str, Counts] = {}
        for name, replies in run.grades.items():
            grades = list(map(self.parse, replies))
            if grades and None not in grades:
                runs = list(map(self.grade_counts, grades))
                counts[name] = {key: sum(one[key] for one in runs) / len(runs) for key in runs[0]}
        return counts

    def scores(self, groups: Mapping[str, Counts]) -> Scores:
        return {group or self.overall: self.rate(groups[group]) for group in sorted(groups)}

    def describe(self, run: Run) -> dict[str, Any]:
        is_own = run.record.get("judge_prompt") == _OWN
        return {"caveats": ["graded by kaug_hf's own rubric, not the official prompt"] if is_own else []}
