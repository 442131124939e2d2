import type { Health } from '../protocol';
import { ofCull, ofIncident, ofOffer, savedWords } from './outcome';
import { unread, type Banner, type Situation } from './situation';
import { ofTrouble } from './trouble';
import { aboutResults, formatSize, quoted, type Trans } from './words';

type Rule = (situation: Situation, trans: Trans) => Banner | null;

export function restoreProgress({ restore }: Health): number | null {
  return restore?.total_bytes ? restore.done_bytes / restore.total_bytes : null;
}

/** The most pressing thing to say that has not been dismissed. */
export function chooseBanner(situation: Situation, trans: Trans): Banner | null {
  const first = (...rules: Rule[]) =>
    rules
      .map(rule => rule(situation, trans))
      .find(banner => banner && !situation.dismissed.has(banner.key ?? '')) ?? null;
  // An offer is the news only if nothing came back. Otherwise it must not hide what did.
  const variables = unread(situation)?.variables ?? situation.restored;
  const hasOutcome = (variables?.as_of ?? null) !== null || situation.health?.notice;
  const rules = hasOutcome ? [ofIncident, ofNews, ofOffer] : [ofOffer, ofIncident, ofNews];
  const [outcome, memory] = [first(ofPlan, ...rules), first(ofMemory)];
  const both = outcome && memory && together(outcome, memory, situation.memoryIsNews);
  return (
    first(ofCull, ofContact, ofTrouble, ofKernel) ?? both ?? outcome ?? memory ?? first(ofStrays)
  );
}

/** The newer one leads. */
function together(outcome: Banner, memory: Banner, memoryIsNews: boolean): Banner {
  const [main, other] = memoryIsNews ? [memory, outcome] : [outcome, memory];
  const { actions, offersPartial } = outcome;
  const also = [other.sentence, other.more].filter(Boolean).join(' ');
  return { ...main, tone: 'warning', also, actions, offersPartial };
}

function ofPlan({ continuing }: Situation, trans: Trans): Banner | null {
  return (
    continuing && {
      state: 'continuing',
      tone: 'info',
      sentence: trans.__('Running cell %1 of %2.', continuing.done + 1, continuing.of),
      more: trans.__('To stop, interrupt the kernel.'),
      actions: [],
      progress: continuing.done / continuing.of
    }
  );
}

function ofContact(situation: Situation, trans: Trans): Banner | null {
  if (situation.contact === 'lost') {
    return {
      state: 'connection-lost',
      tone: 'warning',
      sentence: trans.__('Connection lost. The kernel may still be running.'),
      more: trans.__('Trying again every few seconds.'),
      actions: ['reconnect']
    };
  }
  if (situation.contact === 'shut-down') {
    return {
      state: 'shut-down',
      tone: 'warning',
      sentence: trans.__('Connected again. The kernel was shut down while you were away.'),
      actions: ['restart'],
      key: 'contact'
    };
  }
  const hasVanished = situation.contact === 'vanished';
  if (!(hasVanished || situation.contact === 'started-over') || situation.health) {
    return null;
  }
  const incident = unread(situation);
  const { left, now } = situation;
  const cost = left
    ? savedWords(left, now, trans)
    : hasVanished && trans.__('Every global is lost.');
  return {
    state: 'started-over',
    tone: 'warning',
    sentence: hasVanished
      ? trans.__('The gateway no longer has this kernel.')
      : trans.__('Connected again, but the server started over and this kernel is gone.'),
    more: [incident?.summary, cost].filter(Boolean).join(' '),
    actions: [
      ...(left ? (['restore'] as const) : []),
      'restart',
      ...(incident ? (['details'] as const) : [])
    ],
    key: 'contact'
  };
}

function ofKernel(situation: Situation, trans: Trans): Banner | null {
  const { health } = situation;
  const incident = unread(situation);
  if (health?.verdict === 'unverifiable') {
    // With no word even of its process, it is the gateway that is silent, and a restart needs that.
    const canRestart = !situation.isBehindGateway || health.pid !== null;
    const ways: Banner['actions'] = health.snapshot?.variables
      ? ['force-stop', 'restart']
      : ['restart'];
    return {
      state: 'not-responding',
      tone: 'warning',
      sentence: trans.__('The kernel is not responding. It may still be running.'),
      more: health.detail ?? undefined,
      actions: canRestart ? ways : [],
      key: 'not-responding'
    };
  }
  if (health?.phase === 'stopped' && (incident || !situation.incident)) {
    const failed = incident?.cause === 'failed_to_start';
    const why = incident?.summary ?? health.detail ?? '';
    return {
      state: failed ? 'failed-to-start' : 'stopped',
      tone: 'error',
      sentence: failed ? why : `${trans.__('Kernel disconnected.')} ${why}`,
      more: failed
        ? incident.advice
        : health.snapshot
          ? trans.__('Restarting brings the variables back as of cell [%1].', health.snapshot.as_of)
          : trans.__('Every global is lost.'),
      actions: [
        'restart',
        ...(failed ? (['choose-kernel'] as const) : []),
        ...(incident ? (['details'] as const) : [])
      ],
      key: incident?.id ?? 'stopped'
    };
  }
  if (health?.phase === 'restoring') {
    return {
      state: 'restoring',
      tone: 'info',
      sentence: incident?.summary ?? trans.__('Restoring a snapshot.'),
      more: health.restore?.waiting ?? trans.__('Bringing the variables back…'),
      actions: ['start-clean'],
      progress: restoreProgress(health)
    };
  }
  if (incident?.recovery.state === 'restarting') {
    const more = trans.__('Starting a new kernel…');
    return {
      state: 'restarting',
      tone: 'info',
      sentence: incident.summary,
      more,
      actions: ['details'],
      key: `restarting ${incident.id}`
    };
  }
  return null;
}

function ofNews({ health, contact, toDo }: Situation, trans: Trans): Banner | null {
  if (health?.notice) {
    return {
      state: 'notice',
      tone: toDo ? 'warning' : 'info',
      sentence: health.notice,
      actions: toDo ? ['continue'] : [],
      key: `notice ${health.generation}`
    };
  }
  if (contact === 'resumed') {
    const sentence = trans.__(
      'Connection resumed. The kernel kept running, with all its variables.'
    );
    return { state: 'resumed', tone: 'success', sentence, actions: [], key: 'contact' };
  }
  if (contact === 'started-over') {
    const sentence = trans.__('Connected again. The kernel started over while you were away.');
    return { state: 'started-over', tone: 'warning', sentence, actions: [], key: 'contact' };
  }
  return null;
}

function ofStrays({ strays, forgotten }: Situation, trans: Trans): Banner | null {
  const lost = trans._n(
    'The unsaved output of %1 earlier cell is missing: the server could not keep it.',
    'The unsaved output of %1 earlier cells is missing: the server could not keep it.',
    forgotten
  );
  if (!strays.length) {
    return forgotten
      ? { state: 'strays', tone: 'warning', sentence: lost, actions: [], key: 'strays' }
      : null;
  }
  const older = strays.filter(run => run.isOlderThanFile).length;
  const changed = strays.length - older;
  const aboutChanged = trans._n(
    'A cell that was run has been edited or deleted since, or was never saved, so its latest output is not shown.',
    '%1 cells that were run have been edited or deleted since, or were never saved, so their latest output is not shown.',
    changed
  );
  const aboutOlder = trans._n(
    'The file was changed after a cell was run here, so that cell shows the output in the file.',
    'The file was changed after %1 cells were run here, so they show the output in the file.',
    older
  );
  const unfinished = strays.find(run => run.input) ?? strays.find(run => run.status === null);
  const start = (unfinished ?? strays[0])?.code.trim().split('\n')[0]?.slice(0, 60) ?? '';
  const words = unfinished?.input
    ? trans.__('The cell that begins %1 is waiting for input.', quoted(start))
    : unfinished
      ? trans.__('The cell that begins %1 has not finished.', quoted(start))
      : trans._n('It begins %2.', 'The first begins %2.', strays.length, quoted(start));
  return {
    state: 'strays',
    tone: 'info',
    sentence: [changed && aboutChanged, older && aboutOlder].filter(Boolean).join(' '),
    more: words,
    also: forgotten ? lost : undefined,
    actions: ['add-cells'],
    key: 'strays'
  };
}

function ofMemory({ health }: Situation, trans: Trans): Banner | null {
  const memory = health?.memory;
  if (!memory || memory.level === 'ok') {
    return null;
  }
  const largest = memory.largest
    .map(({ name, bytes }) => `${quoted(name)} (${formatSize(bytes)})`)
    .join(', ');
  const results = memory.largest.some(({ name }) => name === 'Out') ? aboutResults(trans) : '';
  const ownAdvice = largest
    ? `${trans.__('Delete what you no longer need. The largest variables:')} ${largest}. ${results}`.trim()
    : trans.__('Delete variables, or shut down kernels, that you no longer need.');
  return {
    state: 'low-memory',
    tone: 'warning',
    sentence: trans.__(
      'Memory is running low: %1 of %2 is in use.',
      formatSize(memory.total_bytes),
      formatSize(memory.limit_bytes)
    ),
    more: memory.holder
      ? trans.__('Much of it is held by %1. Free memory there, or shut it down.', memory.holder)
      : ownAdvice,
    actions: [],
    key: 'low-memory'
  };
}
