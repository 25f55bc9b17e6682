"""Chooses each cluster's conditions, by coordinate ascent on the F1 score of a ranked sample.

A condition is fitted by one step of Dinkelbach's method (Management Science 13, 1967): a set of rows beats an
F1 of f if its hits exceed f / 2 for each match by a wider margin, so the best interval is a maximum subarray.
While a rule is searched, its fields hold the sample's columns and ranks, and its bounds are inclusive.
"""

import math
from typing import NamedTuple

import numpy as np

from covey_service.models.rules.rule_set import CODES, COLUMN, HIGH, LOW, MAX_CONDITIONS, SIGN, UNUSED
from covey_service.models.rules.sample import RankedSample
from covey_service.runtime.arrays import Floats, Ints, as_int64
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import kernel, subkernel
from covey_service.runtime.monomorphic import bind_first_signature

_MAX_BINS, _MAX_SWEEPS = 64, 3
_MIN_IMPROVEMENT = 1.01  # the factor by which a further condition must raise F1
_MAX_OPEN_BOUND_LOSS = 0.002  # a bound is dropped unless it gains more, as a fraction of the cluster
_TRIAL = MAX_CONDITIONS  # the slot of the condition being fitted
_CLUSTERS_PER_TASK = 256


class _Workspace(NamedTuple):
    # (MAX_CONDITIONS + 1, field_count). Loops take their bound from it: unrolling them slows compilation.
    rule: Ints
    member_weights: Floats  # (row_count,): 0 outside the cluster
    rows: Ints  # (row_count,)
    hits: Floats  # (row_count,), by bin
    matches: Floats  # (row_count,), by bin


@subkernel
def _collect_rows(sample: RankedSample, rule: Ints, skipped_slot: int, rows: Ints) -> int:
    """Fill `rows` with those that satisfy the other conditions. Return their count; -1 if it has no other."""
    scanned_slot, start, stop = -1, 0, len(rows) + 1
    for slot in range(len(rule) - 1):
        column = rule[slot, COLUMN]
        if slot != skipped_slot and column != UNUSED:
            offsets = sample.rank_offsets[column]
            slot_start, slot_stop = offsets[rule[slot, LOW]], offsets[rule[slot, HIGH] + 1]
            if slot_stop - slot_start < stop - start:
                scanned_slot, start, stop = slot, slot_start, slot_stop
    if scanned_slot < 0:
        return -1
    count = stop - start
    for index in range(count):
        rows[index] = sample.sorted_rows[rule[scanned_slot, COLUMN], start + index]
    for slot in range(len(rule) - 1):
        column, sign, low, high = rule[slot, COLUMN], rule[slot, SIGN], rule[slot, LOW], rule[slot, HIGH]
        if slot == skipped_slot or column == UNUSED or (slot == scanned_slot and not sign):
            continue
        kept_count = 0
        for index in range(count):
            row = rows[kept_count] = rows[index]
            rank, is_listed = sample.ranks[column, row], False
            if sign:
                for field in range(CODES, rule.shape[1]):
                    is_listed |= rule[slot, field] == rank
            kept_count += (low <= rank) & (rank <= high) & (is_listed == (sign > 0))
        count = kept_count
    return count


@subkernel
def _fit_categories(work: _Workspace, bin_count: int, cost: float, sign: int) -> tuple[float, float]:
    """List the categories that are best included, or for `sign` -1 excluded. Return (hits, matches)."""
    trial, hits, matches = work.rule[_TRIAL], 0.0, 0.0
    if sign < 0:
        for rank in range(bin_count):
            hits, matches = hits + work.hits[rank], matches + work.matches[rank]
    last_gain, last_rank = math.inf, -1
    for field in range(CODES, len(trial)):
        best_gain, trial[field] = 0.0, UNUSED
        for rank in range(bin_count):
            gain = sign * (work.hits[rank] - cost * work.matches[rank])
            if best_gain < gain and (gain < last_gain or (gain == last_gain and rank > last_rank)):
                best_gain, trial[field] = gain, rank
        last_gain, last_rank = best_gain, trial[field]
        if last_rank != UNUSED:
            hits, matches = hits + sign * work.hits[last_rank], matches + sign * work.matches[last_rank]
    trial[SIGN] = sign
    return (hits if trial[CODES] != UNUSED else 0.0), matches


@subkernel
def _fit_condition(
    sample: RankedSample, work: _Workspace, rows: Ints, is_first: bool, column: int, size: float, cost: float
) -> float:
    """Write the best condition on `column` into the trial slot, and return the rule's F1 with it.

    `rows` satisfy the other conditions. If there is none, `is_first` is true and `rows` are the members.
    """
    ranks, trial, is_categorical = sample.ranks[column], work.rule[_TRIAL], sample.is_categorical[column]
    low, high, shift = 0, sample.rank_counts[column] - 1, 0
    if not is_categorical:
        low, high = high + 1, -1
        for index in range(len(rows)):
            rank = ranks[rows[index]]
            is_member = (work.member_weights[rows[index]] > 0) & (rank >= 0)
            low, high = min(low, rank if is_member else low), max(high, rank if is_member else high)
        while (high - low) >> shift >= _MAX_BINS:
            shift += 1
    if high < low:
        return 0.0
    bin_count, weights_below = ((high - low) >> shift) + 1, sample.weights_below[column]
    for index in range(bin_count):
        work.hits[index] = work.matches[index] = 0.0
        if is_first:
            start = low + (index << shift)
            work.matches[index] = weights_below[min(start + (1 << shift), high + 1)] - weights_below[start]
    for index in range(len(rows)):
        row = rows[index]
        if low <= ranks[row] <= high:
            work.hits[(ranks[row] - low) >> shift] += work.member_weights[row]
            work.matches[(ranks[row] - low) >> shift] += 0.0 if is_first else sample.weights[row]
    trial[COLUMN], trial[SIGN], trial[LOW], trial[HIGH] = column, 0, low, high
    score = 0.0
    if is_categorical:
        best_sign, best_score = 1, 0.0
        for attempt in range(3):  # both signs, and then the better one again
            sign = best_sign if attempt == 2 else 1 - 2 * attempt
            hits, matches = _fit_categories(work, bin_count, cost, sign)
            score = 2 * hits / (size + matches)
            if score > best_score * _MIN_IMPROVEMENT:
                best_sign, best_score = sign, score
        return score
    best_gain, hits, matches, first_bin = 0.0, 0.0, 0.0, 0
    for index in range(bin_count):
        if hits <= cost * matches:
            hits, matches, first_bin = 0.0, 0.0, index
        hits, matches = hits + work.hits[index], matches + work.matches[index]
        if hits - cost * matches > best_gain:
            best_gain, score = hits - cost * matches, 2 * hits / (size + matches)
            trial[LOW], trial[HIGH] = low + (first_bin << shift), min(low + ((index + 1) << shift) - 1, high)
    return score


@subkernel
def _round_threshold(below: float, above: float) -> float:
    """Return a number in (below, above] with few digits: near the middle, or `above` if that is round."""
    gap = above - below
    first_exponent = math.floor(math.log10(gap)) + 2
    for exponent in range(first_exponent, first_exponent - 4, -1):
        power = math.pow(10.0, abs(exponent))
        step = power if exponent >= 0 else 1 / power
        digits = np.floor((below + gap / 2) / step + 0.5001)
        threshold = digits * power if exponent >= 0 else digits / power
        is_central = below + gap / 4 <= threshold <= above - gap / 4 and below < threshold
        if is_central or (threshold == above and step > 0.99 * gap):
            return float(threshold)
    return above


@subkernel
def _widen_bound(
    sample: RankedSample,
    work: _Workspace,
    rows: Ints,
    is_first: bool,
    slot: int,
    side: int,
    size: float,
    cost: float,
) -> float:
    """Move the bound `side`, LOW or HIGH, into the gap before the nearest excluded row, and return it."""
    column, bound, direction = work.rule[slot, COLUMN], work.rule[slot, side], 1 if side == HIGH else -1
    values, rank_count = sample.values[column], sample.rank_counts[column]
    # Distances in ranks from the bound, outward.
    inner, outer, hits, matches = -rank_count, rank_count, 0.0, 0.0
    for index in range(len(rows)):
        row = rows[index]
        distance = direction * (sample.ranks[column, row] - bound)
        if sample.ranks[column, row] < 0:
            continue
        if distance > 0:
            outer = min(outer, distance)
            hits, matches = hits + work.member_weights[row], matches + sample.weights[row]
        else:
            inner = max(inner, distance)
    if is_first:
        below = sample.weights_below[column]
        inner, outer, matches = 0, 1, below[rank_count] - below[bound + 1] if side == HIGH else below[bound]
    if cost * matches - hits <= _MAX_OPEN_BOUND_LOSS * size * cost:
        work.rule[slot, side] = rank_count - 1 if side == HIGH else 0
        return direction * math.inf
    inside = values[bound + direction * (inner if inner > -rank_count else 0)]
    outside = values[bound + direction * outer]
    threshold = _round_threshold(min(inside, outside), max(inside, outside))
    bound += direction * (outer - 1)
    while (values[bound] < threshold) != (side == HIGH):
        bound -= direction
    work.rule[slot, side] = bound
    return threshold


@subkernel
def _search_rule(
    sample: RankedSample, work: _Workspace, members: Ints, candidates: Ints, size: float, total_weight: float
) -> float:
    """Fill the empty `work.rule` with conditions on the columns `candidates`, and return its F1."""
    rule, score, used_count = work.rule, 2 * size / (size + total_weight), 0
    for _ in range(_MAX_SWEEPS):
        previous_score, can_grow = score, True
        for slot in range(len(rule) - 1):
            column = rule[slot, COLUMN]
            is_empty = column == UNUSED
            is_complete = used_count == len(candidates) or (used_count > 0 and score * _MIN_IMPROVEMENT >= 1)
            if is_empty and (is_complete or not can_grow):
                continue
            count = _collect_rows(sample, rule, slot, work.rows)
            rows, is_first = members if count < 0 else work.rows[:count], count < 0
            hits, matches = (size, total_weight) if is_first else (0.0, 0.0)
            for row in work.rows[: max(count, 0)]:
                hits, matches = hits + work.member_weights[row], matches + sample.weights[row]
            score_without, cost = 2 * hits / (size + matches), score / 2
            for candidate in candidates:
                is_allowed = is_empty or candidate == column
                for other_slot in range(len(rule) - 1):
                    is_allowed &= other_slot == slot or rule[other_slot, COLUMN] != candidate
                if is_allowed:
                    trial_score = _fit_condition(sample, work, rows, is_first, candidate, size, cost)
                    if trial_score > score * (1 + 1e-9):
                        score = trial_score
                        for field in range(rule.shape[1]):
                            rule[slot, field] = rule[_TRIAL, field]
            if score <= score_without * (1.0 if is_first else _MIN_IMPROVEMENT):
                rule[slot, COLUMN], score, can_grow = UNUSED, score_without, not is_empty
            used_count += int(rule[slot, COLUMN] != UNUSED) - int(not is_empty)
        if score < previous_score * _MIN_IMPROVEMENT:
            break
    return score


@kernel
def _search_rules(
    sample: RankedSample,
    work: _Workspace,
    member_offsets: Ints,
    member_rows: Ints,
    candidates: Ints,
    table_columns: Ints,
    conditions: Floats,
) -> None:
    rule, total_weight = work.rule, 0.0
    for weight in sample.weights:
        total_weight += weight
    for cluster in range(len(conditions)):
        members, size = member_rows[member_offsets[cluster] : member_offsets[cluster + 1]], 0.0
        for row in members:
            work.member_weights[row] = sample.weights[row]
            size += sample.weights[row]
        for slot in range(len(rule) - 1):
            rule[slot, COLUMN] = UNUSED
        candidate_count = candidates.shape[1]
        while candidate_count and candidates[cluster, candidate_count - 1] == UNUSED:
            candidate_count -= 1
        if not size:
            continue
        cost = (
            _search_rule(sample, work, members, candidates[cluster][:candidate_count], size, total_weight) / 2
        )
        for slot in range(len(rule) - 1):
            column, sign, condition = rule[slot, COLUMN], rule[slot, SIGN], conditions[cluster, slot]
            if column == UNUSED:
                continue
            condition[COLUMN], condition[SIGN] = table_columns[column], sign
            if sign:
                condition[LOW], condition[HIGH] = -math.inf, math.inf
                for field in range(CODES, len(condition)):
                    if rule[slot, field] != UNUSED:
                        condition[field] = sample.values[column, rule[slot, field]]
                continue
            count = _collect_rows(sample, rule, slot, work.rows)
            rows = members if count < 0 else work.rows[:count]
            for side in range(LOW, HIGH + 1):
                condition[side] = _widen_bound(sample, work, rows, count < 0, slot, side, size, cost)
        for row in members:
            work.member_weights[row] = 0.0


_call_search_rules = bind_first_signature(_search_rules)


def search_rules(
    sample: RankedSample,
    member_offsets: Ints,
    member_rows: Ints,
    candidates: Ints,
    table_columns: Ints,
    field_count: int,
    execution: ExecutionContext,
) -> Floats:
    """Return `RuleSet.conditions`.

    Cluster i has the sample's rows `member_rows[member_offsets[i]:member_offsets[i + 1]]`, and may use its
    columns `candidates[i]`, which are padded with UNUSED. `table_columns` are their indices in the table.
    """
    conditions = np.full((len(candidates), MAX_CONDITIONS, field_count), float(UNUSED))
    row_count = len(sample.weights)
    member_offsets, member_rows, candidates, table_columns = map(
        as_int64, (member_offsets, member_rows, candidates, table_columns)
    )

    def search_block(start: int, stop: int) -> None:
        rule, rows = np.empty((_TRIAL + 1, field_count), np.int64), np.empty(row_count, np.int64)
        work = _Workspace(rule, np.zeros(row_count), rows, np.empty(row_count), np.empty(row_count))
        offsets, block = member_offsets[start : stop + 1], slice(start, stop)
        _call_search_rules(
            sample, work, offsets, member_rows, candidates[block], table_columns, conditions[block]
        )

    execution.map_blocks(search_block, len(candidates), _CLUSTERS_PER_TASK)
    return conditions
