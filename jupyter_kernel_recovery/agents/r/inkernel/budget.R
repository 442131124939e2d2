# How long snapshots may keep the user waiting: a share of the work that they save, and a little.
#
# All figures are seconds. The rules are those of Python's `budget.py`.

# Under a tenth, which leaves room for what we do around every cell.
SHARE <- 0.03
ALLOWANCE <- 0.75
# Of the allowance: what a queue of like cells may use.
FOR_LIKE_CELLS <- 0.05
# For cells that are sent one by one, each of whose forks may take this much of it.
ROUTINE <- 3
ROUTINE_PRICE <- 0.25
# The allowances come back at this rate while no cell runs.
REFILL <- 0.02
# After a fork, the kernel faults once on each page that it writes. That about doubles the price.
WITH_FAULTS <- 2
# The collector then writes to all of R's own heap, however small the session. A queue of like
# cells pays for that too, since it would otherwise fork over and over.
OWN_HEAP <- 0.06

budget <- list2env(list(credit = ALLOWANCE, routine = ROUTINE, price = 0))

earn <- function(seconds) budget$credit <- min(budget$credit + seconds, most_credit())

most_credit <- function() ALLOWANCE + SHARE * snapshots$unsaved

earn_by_work <- function(seconds) earn(SHARE * seconds)

earn_by_rest <- function(seconds) {
  earn(REFILL * seconds)
  budget$routine <- min(ROUTINE, budget$routine + REFILL * seconds)
}

routine_part <- function(in_a_queue) {
  if (in_a_queue) 0 else min(budget$price, budget$routine, ROUTINE_PRICE)
}

can_pay_for_fork <- function(in_a_queue, is_like_others) {
  reserve <- if (in_a_queue && is_like_others) ALLOWANCE - FOR_LIKE_CELLS else 0
  budget$credit - reserve >= budget$price - routine_part(in_a_queue)
}

note_fork_time <- function(seconds) budget$price <- WITH_FAULTS * seconds

pay_for_fork <- function(in_a_queue, is_like_others) {
  part <- routine_part(in_a_queue)
  more <- if (in_a_queue && is_like_others) OWN_HEAP else 0
  budget$routine <- budget$routine - part
  budget$credit <- max(budget$credit - (budget$price + more - part), -ALLOWANCE)
}
