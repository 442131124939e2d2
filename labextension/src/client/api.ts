import { URLExt } from '@jupyterlab/coreutils';
import { ServerConnection } from '@jupyterlab/services';
import type {
  Crossing,
  CulledList,
  Health,
  Incident,
  IncidentList,
  KernelList,
  Largest,
  Page,
  Plan,
  Restored,
  Resume,
  SavedCells,
  ShutDownList,
  Snapshot,
  SnapshotList,
  Stack,
  UnsavedCells,
  Variables
} from '../protocol';

/** A frozen tunnel refuses nothing, so only a time-out shows it. */
const PATIENCE_MS = 5000;

export class Api {
  constructor(private readonly settings: ServerConnection.ISettings) {}

  async kernels(): Promise<Health[]> {
    return (await this.call<KernelList>('GET', 'kernels')).kernels;
  }

  async culled(): Promise<string[]> {
    return (await this.call<CulledList>('GET', 'culled')).culled.map(({ kernel_id }) => kernel_id);
  }

  async shutDown(): Promise<string[]> {
    return (await this.call<ShutDownList>('GET', 'shut-down')).shut_down;
  }

  /** Their outputs come on the WebSocket, in step with those that follow. */
  cells(kernelId: string): Promise<UnsavedCells> {
    return this.call('GET', `kernels/${kernelId}/cells?outputs=0&saved=1`, undefined, null);
  }

  cellsSaved(kernelId: string, saved: SavedCells): Promise<void> {
    return this.call('PATCH', `kernels/${kernelId}/cells`, saved, null);
  }

  /** It answers once the kernel's timeline is known, which the list of kernels does not wait for. */
  snapshots(kernelId: string): Promise<SnapshotList> {
    return this.call('GET', `kernels/${kernelId}/snapshots`, undefined, null);
  }

  save(kernelId: string): Promise<Snapshot> {
    return this.call('POST', `kernels/${kernelId}/snapshots`, {}, null);
  }

  async restart(kernelId: string, restore: string): Promise<Variables> {
    const path = `kernels/${kernelId}/restart`;
    return (await this.call<Restored>('POST', path, { restore }, null)).variables;
  }

  stack(kernelId: string): Promise<Stack> {
    return this.call('GET', `kernels/${kernelId}/stack`, undefined, null);
  }

  largest(kernelId: string): Promise<Largest> {
    return this.call('GET', `kernels/${kernelId}/variables`, undefined, null);
  }

  /** A console has no page. */
  plan(kernelId: string, page: Page | undefined): Promise<Plan> {
    return this.call(page ? 'POST' : 'GET', `kernels/${kernelId}/plan`, page, null);
  }

  leaveOutCells(kernelId: string): Promise<void> {
    return this.call('DELETE', `kernels/${kernelId}/plan`);
  }

  async incidents(query: { path?: string; limit: string }): Promise<Incident[]> {
    const path = `incidents?${new URLSearchParams(query)}`;
    return (await this.call<IncidentList>('GET', path)).incidents;
  }

  incident(id: string): Promise<Incident> {
    return this.call('GET', `incidents/${encodeURIComponent(id)}`);
  }

  acknowledge(id: string): Promise<Incident> {
    return this.call('PATCH', `incidents/${encodeURIComponent(id)}`, { acknowledged: true });
  }

  async restore(kernelId: string): Promise<Variables> {
    const path = `kernels/${kernelId}/restore`;
    return (await this.call<Restored>('POST', path, {}, null)).variables;
  }

  declineRestore(kernelId: string): Promise<void> {
    return this.call('DELETE', `kernels/${kernelId}/restore`);
  }

  async isCrossing(kernelId: string, clientId: string): Promise<boolean> {
    const path = `kernels/${kernelId}/clients/${encodeURIComponent(clientId)}`;
    return (await this.call<Crossing>('GET', path)).crossing;
  }

  resume(kernelId: string, clientId: string, resume: Resume): Promise<void> {
    return this.call('PUT', `kernels/${kernelId}/clients/${encodeURIComponent(clientId)}`, resume);
  }

  private async call<T>(
    method: string,
    path: string,
    body?: object,
    signal: AbortSignal | null = AbortSignal.timeout(PATIENCE_MS)
  ): Promise<T> {
    const url = `${URLExt.join(this.settings.baseUrl, 'kernel-recovery/v1')}/${path}`;
    const init = { method, signal, body: body && JSON.stringify(body) };
    const response = await ServerConnection.makeRequest(url, init, this.settings);
    if (!response.ok) {
      throw await ServerConnection.ResponseError.create(response);
    }
    return (response.status === 204 ? undefined : await response.json()) as T;
  }
}

/** No answer, or a proxy's word that it cannot reach the server. */
export function isUnreachable(error: unknown): boolean {
  return error instanceof ServerConnection.ResponseError
    ? [424, 502, 503, 504].includes(error.response.status)
    : true;
}
