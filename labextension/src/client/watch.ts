/**
 * Decides whether a kernel's WebSocket works, and when to open a new one. Seconds are counted,
 * not timed, because a page that is busy or asleep cannot have seen a message.
 */

export type Socket = 'connected' | 'connecting' | 'disconnected';
/** A socket is `up` once it has spoken. Lab reopens it at every restart, so `opening` is no news. */
export type Line = 'up' | 'opening' | 'down';

export interface Watch {
  socket: Socket;
  line: Line;
  /** Seconds since the socket last spoke or changed, and since the line was last up. */
  quiet: number;
  away: number;
  /** Seconds for which silence is expected. */
  excused: number;
  /** Sockets that we have given up since one last spoke. */
  tries: number;
  /** The server answers pings. Null until it has said. */
  isRelayed: boolean | null;
  doubt: 'none' | 'asking' | 'silent';
}

export type WatchEvent =
  | { type: 'second' | 'heard' | 'restarting' | 'retry' }
  | { type: 'socket'; socket: Socket }
  | { type: 'reported'; isRelayed: boolean }
  /** Whether a large message explains the silence; null if the server could not be asked. */
  | { type: 'answered'; crossing: boolean | null }
  /** A poll has found the server, and this kernel on it. */
  | { type: 'reached'; afterGap: boolean };

export type Effect = 'ping' | 'ask' | 'report' | 'reconnect' | 'poll';
type Step = [Watch, Effect?];

const GRACE = 3;
const PING = 4;
const SILENCE = 10;
const HANDSHAKE = 4;
/** Lab sends nothing while its request for a restart is under way. */
const RESTART = 60;

export const UNWATCHED: Watch = {
  socket: 'connecting',
  line: 'opening',
  quiet: 0,
  away: 0,
  excused: 0,
  tries: 0,
  isRelayed: null,
  doubt: 'none'
};

export function watch(state: Watch, event: WatchEvent): Step {
  const { socket, line, isRelayed } = state;
  switch (event.type) {
    case 'second':
      return second(state);
    case 'heard':
      return [{ ...up(state), quiet: 0, doubt: 'none' }];
    case 'restarting':
      return [{ ...state, excused: RESTART }];
    case 'retry':
      return line === 'down' ? reconnect(state) : [state];
    case 'socket': {
      const next = { ...opening(state), socket: event.socket, excused: 0 };
      if (event.socket !== 'connected') {
        return [next];
      }
      return [isRelayed === false ? up(next) : next, 'report'];
    }
    case 'reported': {
      const next = { ...state, isRelayed: isRelayed || event.isRelayed };
      return [!next.isRelayed && socket === 'connected' ? up(next) : next];
    }
    case 'answered':
      if (state.doubt !== 'asking') {
        return [state];
      }
      // The verdict waits a second, for a pong that the answer may have overtaken.
      return event.crossing === false
        ? [{ ...state, doubt: 'silent' }]
        : [{ ...state, doubt: 'none', quiet: state.quiet - PING }];
    case 'reached': {
      const isSlow = socket === 'connecting' && state.quiet >= patience(HANDSHAKE, state, 2);
      // After a gap, a socket that looks open may have no one at its other end.
      if (event.afterGap || (line === 'down' && (socket === 'disconnected' || isSlow))) {
        return reconnect(event.afterGap ? { ...state, tries: 0 } : state);
      }
      return socket === 'connected' && isRelayed === null ? [state, 'report'] : [state];
    }
  }
}

function second(state: Watch): Step {
  const away = state.line === 'up' ? 0 : state.away + 1;
  if (state.excused) {
    return [{ ...state, away, excused: state.excused - 1 }];
  }
  const next = { ...state, away, quiet: state.quiet + 1 };
  if (state.doubt === 'silent') {
    return reconnect({ ...next, line: 'down' });
  }
  if (state.line === 'opening' && away >= GRACE) {
    return [{ ...next, line: 'down' }, 'poll'];
  }
  if (state.socket !== 'connected' || !state.isRelayed || state.doubt === 'asking') {
    return [next];
  }
  if (next.quiet >= patience(SILENCE, state, 3)) {
    return [{ ...next, doubt: 'asking' }, 'ask'];
  }
  return next.quiet % PING ? [next] : [next, 'ping'];
}

/** It doubles, so that what is only slow gets through in the end. */
function patience(seconds: number, { tries }: Watch, mostDoublings: number): number {
  return seconds * 2 ** Math.min(tries, mostDoublings);
}

function up(state: Watch): Watch {
  return { ...state, line: 'up', away: 0, tries: 0 };
}

function opening(state: Watch): Watch {
  return { ...state, line: state.line === 'up' ? 'opening' : state.line, quiet: 0, doubt: 'none' };
}

function reconnect(state: Watch): Step {
  return [{ ...opening(state), socket: 'connecting', tries: state.tries + 1 }, 'reconnect'];
}
