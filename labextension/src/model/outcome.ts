/** The banners for what became of the variables: what is on offer, what is back, what is not. */

import type { Outstanding, Snapshot, Variables } from '../protocol';
import { unread, type Action, type Banner, type Situation } from './situation';
import { describeBack, describeProgress, formatAge, listNames, quoted, type Trans } from './words';

function partialWords(offer: Snapshot, { incident }: Situation, trans: Trans): string | null {
  const seconds = incident?.partial?.id === offer.id ? incident.partial.seconds_before : null;
  return offer.partial && describeProgress(offer.partial, seconds, trans);
}

export function savedWords({ as_of, time }: Snapshot, now: number, trans: Trans): string {
  const age = formatAge(time, now, trans);
  return trans.__('Your variables as of cell [%1] were saved %2, and can be restored.', as_of, age);
}

function cullWords(trans: Trans): string {
  return trans.__('The server shut the kernel down, because it was idle.');
}

export function ofCull(situation: Situation, trans: Trans): Banner | null {
  const { culled, left: snapshot, health, contact, now } = situation;
  if (!culled || health || contact === 'lost') {
    return null;
  }
  return {
    state: 'culled',
    tone: 'warning',
    sentence: cullWords(trans),
    more: snapshot ? savedWords(snapshot, now, trans) : trans.__('Every global is lost.'),
    actions: snapshot ? ['restore', 'restart'] : ['restart'],
    key: 'contact'
  };
}

export function ofOffer(situation: Situation, trans: Trans): Banner | null {
  const offer = situation.health?.offer;
  if (!offer || situation.health?.phase !== 'running') {
    return null;
  }
  const incident = unread(situation);
  const why = incident?.summary ?? (situation.culled ? cullWords(trans) : null);
  const words = partialWords(offer, situation, trans) ?? savedWords(offer, situation.now, trans);
  return {
    state: 'offer',
    tone: 'info',
    sentence: why ?? words,
    more: why ? words : undefined,
    actions: incident ? ['restore', 'start-clean', 'details'] : ['restore', 'start-clean'],
    offersPartial: offer.partial !== null,
    key: `offer ${offer.time}`
  };
}

export function ofIncident(situation: Situation, trans: Trans): Banner | null {
  const incident = unread(situation);
  const variables = incident?.variables ?? situation.restored;
  const { health, marks, toDo } = situation;
  if (!variables || health?.phase !== 'running') {
    return null;
  }
  const { outstanding } = health;
  const offer = outstanding.lost.length || health.offer?.partial ? health.offer : null;
  const offered =
    offer &&
    (partialWords(offer, situation, trans) ??
      trans.__('A snapshot as of cell [%1] is on offer.', offer.as_of));
  const missing = describeMissing(outstanding, toDo, trans);
  const isRedone = variables.as_of === null && hasRedone(situation);
  const isWhole = !missing.length && (variables.as_of !== null || isRedone);
  const back = isRedone ? trans.__('Your cells have run again.') : describeBack(variables, trans);
  const mended = isWhole && hadLoss(situation, variables) && trans.__('Nothing is missing now.');
  // With no details to open, or just one doubt, the reason is worth its room.
  const doubts = variables.changed.filter(({ name }) => outstanding.changed.includes(name));
  const why = doubts.slice(0, doubts.length === 1 || !incident ? 2 : 0);
  const reasons = why.map(({ name, reason }) => `${quoted(name)}: ${reason}.`);
  const rest = [...missing, ...reasons, mended, offered];
  const possible: [Action, boolean][] = [
    ['restore', Boolean(offer)],
    ['continue', toDo > 0],
    ['go-to-cell', marks.has('died')],
    ['details', incident !== null]
  ];
  const more = incident
    ? [trans.__('A new kernel is ready.'), back, ...rest]
    : [...rest, variables.note];
  return {
    state: variables.as_of === null && !isRedone ? 'all-lost' : 'recovered',
    tone: isWhole ? 'success' : 'warning',
    sentence: incident?.summary ?? back,
    more: more.filter(Boolean).join(' ') || undefined,
    actions: possible.filter(([, can]) => can).map(([action]) => action),
    offersPartial: Boolean(offer?.partial),
    key: incident?.id ?? 'restored'
  };
}

/** What is still missing, a sentence for each kind. */
export function describeMissing(outstanding: Outstanding, toDo: number, trans: Trans): string[] {
  const lists: [string, string[]][] = [
    [trans.__('Lost:'), outstanding.lost.map(({ name }) => name)],
    [trans.__('Check:'), outstanding.changed],
    [trans.__('Not as before:'), outstanding.settings.map(({ name }) => name)]
  ];
  return [
    ...lists
      .filter(([, names]) => names.length)
      .map(([label, names]) => `${label} ${listNames(names, trans)}.`),
    ...(toDo ? [trans._n('%1 cell is still to run.', '%1 cells are still to run.', toDo)] : [])
  ];
}

/** Nothing was restored, and the cells have made it all again. A lost server knew only some. */
function hasRedone({ incident, health }: Situation): boolean {
  const wasKnown = incident?.cause !== 'server_lost' && incident?.marks.stale.length;
  return Boolean(wasKnown) && !health?.outstanding.rolled_back;
}

function hadLoss({ incident }: Situation, { lost, changed, settings }: Variables): boolean {
  const { died = [], not_run = [], stale = [] } = incident?.marks ?? {};
  return [lost, changed, settings.lost, died, not_run, stale].some(list => list.length);
}
