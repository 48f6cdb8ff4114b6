"""Kernels of the multilevel normalized cut. They take the arrays of a `ncut.Graph`, in its order."""

import numpy as np
from numpy.typing import NDArray

from pathdist._numba import kernel

Indices = NDArray[np.int32]
Links = NDArray[np.uint32]  # unsigned, so that numba need not look for negative indices
Values = NDArray[np.float64]
Arrays = tuple[Links, Links, Values, Values, Indices]

CROWDED = 4  # members from which an aggregate attracts half as much
PATIENCE = 25  # moves without a new best before a refinement pass gives up
PASSES = 4


@kernel()
def grid_edges(across: Values, down: Values) -> tuple[Links, Links, Values]:
    """Return the 4-neighbour graph whose weights are (rows, columns - 1) and (rows - 1, columns)."""
    rows, columns = across.shape[0], down.shape[1]
    starts = np.empty(rows * columns + 1, np.uint32)
    targets = np.empty(2 * (across.size + down.size), np.uint32)
    weights = np.empty(len(targets), np.float64)
    edge = 0
    for row in range(rows):
        for column in range(columns):
            node = row * columns + column
            starts[node] = edge
            if row > 0:
                targets[edge], weights[edge] = node - columns, down[row - 1, column]
                edge += 1
            if column > 0:
                targets[edge], weights[edge] = node - 1, across[row, column - 1]
                edge += 1
            if column < columns - 1:
                targets[edge], weights[edge] = node + 1, across[row, column]
                edge += 1
            if row < rows - 1:
                targets[edge], weights[edge] = node + columns, down[row, column]
                edge += 1
    starts[-1] = edge
    return starts, targets, weights


@kernel()
def aggregate(starts: Links, targets: Links, weights: Values, sizes: Indices) -> Indices:
    """Join each free node to the neighbour it is most tied to, and return each node's aggregate."""
    parent = np.empty(len(sizes), np.int32)
    members = np.empty(len(sizes), np.int32)
    pull = np.empty(len(sizes), np.float64)
    for node in range(len(sizes)):
        parent[node], pull[node] = -1, 1 / sizes[node]
    count = 0
    for node in range(len(sizes)):
        if parent[node] >= 0:
            continue
        best, best_score = node, 0.0
        for edge in range(starts[node], starts[node + 1]):
            other = targets[edge]
            score = weights[edge] * (pull[node] + pull[other])
            if parent[other] >= 0 and members[parent[other]] >= CROWDED:
                score *= 0.5
            if score > best_score:
                best, best_score = other, score
        if parent[best] < 0:
            parent[best], members[count] = count, 1
            count += 1
        parent[node] = parent[best]
        members[parent[node]] += 1
    return parent


@kernel()
def contract(graph: Arrays, parent: Indices) -> Arrays:
    """Merge the nodes that share a parent. Nodes whose parent is -1 go, and so does their edges' volume."""
    starts, targets, weights, volumes, sizes = graph
    count = 0
    for group in parent:
        count = max(count, group + 1)
    first, slot = np.empty(count, np.int32), np.empty(count, np.int32)
    for group in range(count):
        first[group] = slot[group] = -1
    following = np.empty(len(parent), np.int32)
    for node in range(len(parent)):
        if parent[node] >= 0:
            following[node], first[parent[node]] = first[parent[node]], node
    new_starts, new_sizes = np.empty(count + 1, np.uint32), np.empty(count, np.int32)
    new_targets, new_weights = np.empty(len(targets), np.uint32), np.empty(len(targets), np.float64)
    new_volumes = np.empty(count, np.float64)
    used = 0
    for group in range(count):
        begin, node, volume, size = used, first[group], 0.0, 0
        while node >= 0:
            volume += volumes[node]
            size += sizes[node]
            for edge in range(starts[node], starts[node + 1]):
                other = parent[targets[edge]]
                if other < 0:
                    volume -= weights[edge]
                elif slot[other] >= begin:
                    new_weights[slot[other]] += weights[edge]
                elif other != group:
                    slot[other], new_targets[used], new_weights[used] = used, other, weights[edge]
                    used += 1
            node = following[node]
        new_starts[group], new_volumes[group], new_sizes[group] = begin, volume, size
    new_starts[count] = used
    return new_starts, new_targets[:used], new_weights[:used], new_volumes, new_sizes


@kernel()
def sweep(graph: Arrays, orders: NDArray[np.intp], least: int) -> Indices:
    """Return (orders, nodes) sides: the best cut of each order into a head and a tail.

    The best falls least short of ``least`` pixels a side, and then has the lowest Ncut.
    """
    starts, targets, weights, volumes, sizes = graph
    sides = np.empty(orders.shape, np.int32)
    total_volume, total_size = 0.0, 0
    for node in range(len(sizes)):
        total_volume += volumes[node]
        total_size += sizes[node]
    for row in range(len(orders)):
        order, side = orders[row], sides[row]
        for node in order:
            side[node] = 0
        cut, volume, size, best, best_rank = 0.0, 0.0, 0, np.inf, 0
        for rank in range(len(order) - 1):
            node = order[rank]
            side[node] = 1
            volume += volumes[node]
            size += sizes[node]
            for edge in range(starts[node], starts[node + 1]):
                cut += weights[edge] * (1 - 2 * side[targets[edge]])
            short = max(least - size, least - total_size + size, 0)
            value = cut / volume + cut / (total_volume - volume) + 2 * short  # Ncut is at most 2
            if value < best:
                best, best_rank = value, rank
        for rank in range(len(order)):
            side[order[rank]] = rank <= best_rank
    return sides


@kernel()
def _absorb_islands(starts: Links, targets: Links, sizes: Indices, side: Indices, which: int) -> bool:
    """Give all but the largest component of one side to the other, and say whether there were any."""
    component, stack = np.empty(len(side), np.int32), np.empty(len(side), np.uint32)
    for node in range(len(side)):
        component[node] = -1 if side[node] == which else -2
    largest, largest_size, found = -1, 0, 0
    for seed in range(len(side)):
        if component[seed] != -1:
            continue
        component[seed], stack[0], depth, size = seed, seed, 1, 0
        found += 1
        while depth:
            depth -= 1
            node = stack[depth]
            size += sizes[node]
            for edge in range(starts[node], starts[node + 1]):
                if component[targets[edge]] == -1:
                    component[targets[edge]], stack[depth] = seed, targets[edge]
                    depth += 1
        if size > largest_size:
            largest, largest_size = seed, size
    for node in range(len(side) if found > 1 else 0):
        if component[node] >= 0 and component[node] != largest:
            side[node] = 1 - which
    return found > 1


@kernel()
def _move_nodes(graph: Arrays, side: Indices, least: int, patience: int) -> float:
    """Run Fiduccia-Mattheyses passes on ``side``, and return its Ncut plus 2 for each missing pixel.

    A side that is too small is regrown first; with no ``patience`` that is all.
    """
    starts, targets, weights, volumes, sizes = graph
    nodes = len(side)
    change = np.empty(nodes, np.float64)  # of the cut, were the node to move
    listed = np.empty(nodes, np.int32)
    border, moves = np.empty(nodes, np.uint32), np.empty(nodes, np.uint32)
    cut, volume, total_volume, size, total_size, length = 0.0, 0.0, 0.0, 0, 0, 0
    for node in range(nodes):
        crossing, degree = 0.0, 0.0
        for edge in range(starts[node], starts[node + 1]):
            degree += weights[edge]
            crossing += weights[edge] * (side[targets[edge]] ^ side[node])
        change[node], listed[node], border[length] = degree - 2 * crossing, crossing > 0, node
        length += listed[node]
        cut += crossing / 2
        total_volume += volumes[node]
        total_size += sizes[node]
        volume += volumes[node] * side[node]
        size += sizes[node] * side[node]
    short = max(least - size, least - total_size + size, 0)
    best = cut / volume + cut / (total_volume - volume) + 2 * short
    for _ in range(PASSES):
        made = kept = 0
        searching = True
        while searching or made > kept:
            if searching:
                # Ncut = cut (1/v + 1/(V - v)), linearised in the volume v of side 1.
                slope = cut * (1 / (total_volume - volume) - 1 / volume)
                spare_0, spare_1 = total_size - size - least, size - least
                chosen, lowest = -1, np.inf
                for place in range(length):
                    node = border[place]
                    cost = change[node] + slope * volumes[node] * (1 - 2 * side[node])
                    if cost < lowest and sizes[node] <= (spare_1 if side[node] else spare_0):
                        chosen, lowest = place, cost
                if chosen < 0 or (made - kept >= patience and short == 0):
                    searching = False
                    continue
                node = moves[made] = border[chosen]
                made += 1
                length -= 1
                border[chosen] = border[length]
            else:  # undo the moves made since the best
                made -= 1
                node = border[length] = moves[made]
                length += 1
            sign = 1 - 2 * side[node]
            side[node] += sign
            cut += change[node]
            volume += sign * volumes[node]
            size += sign * sizes[node]
            change[node] = -change[node]
            for edge in range(starts[node], starts[node + 1]):
                other = targets[edge]
                change[other] += weights[edge] * (2 - 4 * (side[other] ^ side[node]))
                if not listed[other]:
                    listed[other], border[length] = 1, other
                    length += 1
            short = max(least - size, least - total_size + size, 0)
            value = cut / volume + cut / (total_volume - volume) + 2 * short
            if searching and value < best * (1 - 1e-9):
                best, kept = value, made
        if kept == 0:
            break
        for place in range(kept):
            border[length + place] = moves[place]
        length += kept
    return best


@kernel()
def refine(graph: Arrays, sides: Indices, least: int) -> Values:
    """Improve each row of ``sides`` in place, leaving both its sides connected, and return the costs.

    A cost is the Ncut, or over 2 where a side is left with fewer than ``least`` pixels.
    """
    starts, targets, _, _, sizes = graph
    costs = np.empty(len(sides), np.float64)
    for row in range(len(sides)):
        for attempt in range(5):
            patience = PATIENCE if attempt < 2 else 0
            costs[row] = _move_nodes(graph, sides[row], least, patience)
            repaired = False
            for which in range(2):
                repaired |= _absorb_islands(starts, targets, sizes, sides[row], which)
            if not repaired:
                break
            costs[row] = np.inf
    return costs
