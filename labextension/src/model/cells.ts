import type { Incident } from '../protocol';

export type Mark = 'died' | 'not-run' | 'stale';

/** By cell id. The server lists each cell under one mark, so the killer is never among those to run. */
export function markCells(incident: Incident | null, ranSince: Set<string>): Map<string, Mark> {
  const { died, not_run, stale } = incident?.marks ?? { died: [], not_run: [], stale: [] };
  const lists: [Mark, string[]][] = [
    ['stale', stale],
    ['not-run', not_run],
    ['died', died]
  ];
  return new Map(
    lists.flatMap(([mark, ids]) =>
      ids.filter(id => !ranSince.has(id)).map(id => [id, mark] as const)
    )
  );
}
