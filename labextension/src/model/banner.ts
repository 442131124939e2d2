import type { Health, Incident, Snapshot, Variables } from '../protocol';
import type { Mark } from './cells';
import { describeProgress, describeVariables, formatAge, formatSize, type Trans } from './words';

export type Action =
  | 'restart'
  | 'go-to-cell'
  | 'run-not-run'
  | 'run-lost'
  | 'restore'
  | 'start-clean'
  | 'details'
  | 'reconnect'
  | 'dismiss';

export type State =
  | 'connection-lost'
  | 'resumed'
  | 'started-over'
  | 'not-responding'
  | 'stopped'
  | 'failed-to-start'
  | 'restarting'
  | 'restoring'
  | 'offer'
  | 'recovered'
  | 'all-lost'
  | 'low-memory'
  | 'notice';

export interface Situation {
  health: Health | null;
  incident: Incident | null;
  /** `resumed` and `started-over` are what a lost connection turned out to be. */
  contact: 'fine' | 'lost' | 'resumed' | 'started-over';
  /** The result of a restore that was asked for in this tab. */
  restored: Variables | null;
  marks: Set<Mark>;
  /** Keys of banners that were dismissed in this browser. Incidents are dismissed on the server. */
  dismissed: Set<string>;
  now: number;
}

export interface Banner {
  state: State;
  tone: 'info' | 'success' | 'warning' | 'error';
  sentence: string;
  more?: string;
  /** The first is the main one. */
  actions: Action[];
  /** What dismissing it hides; absent if it cannot be dismissed. */
  key?: string;
  /** From 0 to 1, or null while it is not known. */
  progress?: number | null;
  /** What it offers is from the middle of a cell. */
  offersPartial?: boolean;
}

export function restoreProgress({ restore }: Health): number | null {
  return restore?.total_bytes ? restore.done_bytes / restore.total_bytes : null;
}

/** The most pressing thing to say that has not been dismissed. */
export function chooseBanner(situation: Situation, trans: Trans): Banner | null {
  // An offer is the news only if nothing came back. Otherwise it must not hide what did.
  const variables = unread(situation)?.variables ?? situation.restored;
  const hasOutcome = (variables?.as_of ?? null) !== null || situation.health?.notice;
  const outcome = hasOutcome ? [ofIncident, ofNews, ofOffer] : [ofOffer, ofIncident, ofNews];
  const banners = [ofContact, ofKernel, ...outcome, ofMemory].map(rule => rule(situation, trans));
  return banners.find(banner => banner && !situation.dismissed.has(banner.key ?? '')) ?? null;
}

function unread({ incident }: Situation): Incident | null {
  return incident && !incident.acknowledged ? incident : null;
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
  if (situation.contact !== 'started-over' || situation.health) {
    return null;
  }
  const incident = unread(situation);
  return {
    state: 'started-over',
    tone: 'warning',
    sentence: trans.__('Connected again, but the server started over and this kernel is gone.'),
    more: incident?.summary,
    actions: incident ? ['restart', 'details'] : ['restart'],
    key: 'contact'
  };
}

function ofKernel(situation: Situation, trans: Trans): Banner | null {
  const { health } = situation;
  const incident = unread(situation);
  if (health?.verdict === 'unverifiable') {
    return {
      state: 'not-responding',
      tone: 'warning',
      sentence: trans.__('The kernel is not responding. It may still be running.'),
      more: health.detail ?? undefined,
      actions: ['restart'],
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
      actions: incident ? ['restart', 'details'] : ['restart'],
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

function partialWords(offer: Snapshot, { incident }: Situation, trans: Trans): string | null {
  const seconds = incident?.partial?.id === offer.id ? incident.partial.seconds_before : null;
  return offer.partial && describeProgress(offer.partial, seconds, trans);
}

function ofOffer(situation: Situation, trans: Trans): Banner | null {
  const offer = situation.health?.offer;
  if (!offer || situation.health?.phase !== 'running') {
    return null;
  }
  const incident = unread(situation);
  const age = formatAge(offer.time, situation.now, trans);
  const words =
    partialWords(offer, situation, trans) ??
    trans.__(
      'Your variables as of cell [%1] were saved %2, and can be restored.',
      offer.as_of,
      age
    );
  return {
    state: 'offer',
    tone: 'info',
    sentence: incident?.summary ?? words,
    more: incident ? words : undefined,
    actions: incident ? ['restore', 'start-clean', 'details'] : ['restore', 'start-clean'],
    offersPartial: offer.partial !== null,
    key: `offer ${offer.time}`
  };
}

function ofIncident(situation: Situation, trans: Trans): Banner | null {
  const incident = unread(situation);
  const variables = incident?.variables ?? situation.restored;
  if (!variables || situation.health?.phase !== 'running') {
    return null;
  }
  const allLost = variables.as_of === null;
  const { marks } = situation;
  const waiting = situation.health.offer;
  const offer = variables.lost.length || waiting?.partial ? waiting : null;
  const offered =
    offer &&
    (partialWords(offer, situation, trans) ??
      trans.__('A snapshot as of cell [%1] is on offer.', offer.as_of));
  const differences = [
    variables.lost,
    variables.changed,
    variables.settings.lost,
    variables.later_cells
  ];
  const words = [describeVariables(variables, trans), offered].filter(Boolean).join(' ');
  const possible: [Action, boolean][] = [
    ['restore', Boolean(offer)],
    ['run-lost', marks.has('stale')],
    ['run-not-run', marks.has('not-run')],
    ['go-to-cell', marks.has('died')],
    ['details', incident !== null]
  ];
  const lost = [...variables.lost, ...variables.settings.lost].map(({ name }) => name).join(', ');
  return {
    state: allLost ? 'all-lost' : 'recovered',
    tone: allLost || differences.some(list => list.length) ? 'warning' : 'success',
    sentence: incident?.summary ?? words,
    more: incident
      ? `${trans.__('A new kernel is ready.')} ${words}`
      : (variables.note ?? (lost || undefined)),
    actions: possible.filter(([, can]) => can).map(([action]) => action),
    offersPartial: Boolean(offer?.partial),
    key: incident?.id ?? 'restored'
  };
}

function ofNews({ health, contact }: Situation, trans: Trans): Banner | null {
  if (health?.notice) {
    return {
      state: 'notice',
      tone: 'info',
      sentence: health.notice,
      actions: [],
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

function ofMemory({ health }: Situation, trans: Trans): Banner | null {
  const memory = health?.memory;
  if (!memory || memory.level === 'ok') {
    return null;
  }
  const largest = memory.largest
    .map(({ name, bytes }) => `${name} (${formatSize(bytes)})`)
    .join(', ');
  const ownAdvice = largest
    ? `${trans.__('Delete what you no longer need. The largest variables:')} ${largest}`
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
