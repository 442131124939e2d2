/** The objects of the REST API, as openapi.json describes them. */

export const INCIDENT_EVENT = 'urn:jupyter-kernel-recovery:incident:v1';
export const HEALTH_EVENT = 'urn:jupyter-kernel-recovery:health:v1';

export type Cause =
  | 'out_of_memory'
  | 'killed'
  | 'crashed'
  | 'quit'
  | 'resource_limit'
  | 'failed_to_start'
  | 'server_lost'
  | 'unknown';

export interface Snapshot {
  as_of: number;
  time: string;
  bytes: number;
  unprotected: { name: string; reason: string }[];
}

export interface Memory {
  used_bytes: number;
  limit_bytes: number;
  total_bytes: number;
  level: 'ok' | 'warning' | 'critical';
  largest: { name: string; bytes: number }[];
  holder: string | null;
}

export interface Health {
  kernel_id: string;
  verdict: 'live' | 'unverifiable' | 'exited';
  detail: string | null;
  phase: 'starting' | 'running' | 'restarting' | 'restoring' | 'stopped';
  generation: number;
  pid: number | null;
  memory: Memory | null;
  snapshot: Snapshot | null;
  snapshot_detail: string | null;
  offer: Snapshot | null;
  restore: { done_bytes: number; total_bytes: number } | null;
  incident_id: string | null;
  notice: string | null;
  limitations: string[];
}

export interface CellRef {
  msg_id: string;
  cell_id: string | null;
}

export interface Variables {
  as_of: number | null;
  restored: string[];
  lost: { name: string; reason: string; cell: number | null; cell_id: string | null }[];
  copies: string[];
  later_cells: number[];
  note: string | null;
}

export interface MemoryUse {
  used_bytes: number;
  limit_bytes: number;
  history: { seconds_before: number; used_bytes: number }[];
}

export interface Incident {
  id: string;
  kernel_id: string;
  kernel_name: string;
  paths: string[];
  generation: number;
  pid: number | null;
  time: string;
  cause: Cause;
  certainty: 'confirmed' | 'likely' | 'unknown';
  exit_code: number | null;
  signal: string | null;
  summary: string;
  advice: string;
  evidence: string[];
  /** Events lack these two. */
  stderr_tail?: string;
  traceback?: string | null;
  memory: MemoryUse | null;
  cells: {
    running: CellRef | null;
    may_have_run: CellRef[];
    not_run: CellRef[];
    handed_over: CellRef[];
  };
  marks: Record<'died' | 'not_run' | 'stale', string[]>;
  orphans: Record<'retired' | 'left', { pid: number; name: string }[]>;
  recovery: { state: 'restarting' | 'recovered' | 'stopped'; reason: string | null };
  variables: Variables;
  acknowledged: boolean;
}

export interface Resume {
  last_seen: string | null;
  unanswered: { msg_id: string; msg_type: string }[];
}
