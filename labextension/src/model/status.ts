import type { Health } from '../protocol';
import { restoreProgress } from './banner';
import type { Situation } from './situation';
import { describeLoss, formatAge, formatSize, leftOut, plain, type Trans } from './words';

const MOST_NAMED = 10;

export interface Status {
  parts: string[];
  title: string;
  alarming: boolean;
}

/** What the status bar says: the verdict, memory against the limit, and the snapshot's age. */
export function describeStatus({ health, contact, now }: Situation, trans: Trans): Status | null {
  if (contact === 'lost') {
    return { parts: [trans.__('Connection lost')], title: '', alarming: true };
  }
  if (!health) {
    return null;
  }
  const { memory, snapshot } = health;
  const parts = [verdictOf(health, trans)];
  if (memory) {
    const share = `${formatSize(memory.used_bytes)} / ${formatSize(memory.limit_bytes)}`;
    parts.push(memory.level === 'ok' ? share : trans.__('%1 (low)', share));
  }
  if (snapshot) {
    parts.push(trans.__('Saved [%1] %2', snapshot.as_of, formatAge(snapshot.time, now, trans)));
  } else if (health.phase === 'running') {
    parts.push(trans.__('No snapshot'));
  }
  const unprotected = leftOut(snapshot).map(loss =>
    trans.__('Not saved: %1', describeLoss(loss, trans))
  );
  if (unprotected.length > MOST_NAMED) {
    unprotected.splice(MOST_NAMED, Infinity, '…');
  }
  const lines = [
    health.trouble?.summary,
    health.detail,
    health.snapshot_detail,
    ...health.limitations,
    ...unprotected
  ];
  return {
    parts,
    title: lines.flatMap(line => (line ? plain(line) : [])).join('\n'),
    alarming: health.verdict !== 'live' || !!health.trouble || (memory?.level ?? 'ok') !== 'ok'
  };
}

function verdictOf(health: Health, trans: Trans): string {
  if (health.verdict === 'unverifiable') {
    return trans.__('Not responding');
  }
  if (health.trouble) {
    return trans.__('May be stuck');
  }
  const progress = restoreProgress(health);
  return {
    starting: trans.__('Starting'),
    running: trans.__('Live'),
    restarting: trans.__('Restarting'),
    restoring:
      progress === null
        ? trans.__('Restoring')
        : trans.__('Restoring %1', `${Math.round(progress * 100)}%`),
    stopped: trans.__('Stopped')
  }[health.phase];
}
