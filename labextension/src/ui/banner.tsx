import type { TranslationBundle } from '@jupyterlab/translation';
import {
  Button,
  checkIcon,
  closeIcon,
  errorIcon,
  historyIcon,
  ReactWidget
} from '@jupyterlab/ui-components';
import type { Message } from '@lumino/messaging';
import React from 'react';
import { chooseBanner } from '../model/banner';
import type { SessionModel } from '../model/session';
import type { Action, Banner } from '../model/situation';
import { CallsInBanner } from './stack';
import { Words } from './words';

const ICONS = { info: historyIcon, success: checkIcon, warning: errorIcon, error: errorIcon };

export function actionLabel(action: Action, trans: TranslationBundle, banner?: Banner): string {
  if (
    action === 'restart' &&
    ['started-over', 'shut-down', 'culled'].includes(banner?.state ?? '')
  ) {
    return trans.__('Start a new kernel');
  }
  if (action === 'start-clean' && banner?.state === 'restoring') {
    return trans.__('Skip');
  }
  if (banner?.offersPartial && (action === 'restore' || action === 'start-clean')) {
    return action === 'restore' ? trans.__('Restore its progress') : trans.__('Discard it');
  }
  return {
    restart: trans.__('Restart kernel'),
    'force-stop': trans.__('Force stop and keep variables'),
    stack: trans.__('What is it doing?'),
    'go-to-cell': trans.__('Go to the cell'),
    continue: trans.__('Continue…'),
    'choose-kernel': trans.__('Choose another kernel'),
    restore: trans.__('Restore'),
    'start-clean': trans.__('Start clean'),
    details: trans.__('Details'),
    reconnect: trans.__('Try now'),
    'add-cells': trans.__('Add the code and its output'),
    dismiss: trans.__('Dismiss')
  }[action];
}

/** It stays in the page while empty, because a live region is only announced when it changes. */
export class BannerWidget extends ReactWidget {
  private readonly sizes = new ResizeObserver(([entry]) => {
    // Lumino lays out by min-height, and the text wraps to a height that only the browser knows.
    requestAnimationFrame(() => {
      this.node.style.minHeight = `${Math.ceil(entry?.contentRect.height ?? 0)}px`;
      this.parent?.fit();
    });
  });

  constructor(
    private readonly model: SessionModel,
    private readonly act: (action: Action) => void,
    private readonly trans: TranslationBundle
  ) {
    super();
    this.addClass('jp-KernelRecovery');
    model.changed.connect(this.update, this);
  }

  protected onBeforeDetach(message: Message): void {
    this.sizes.disconnect();
    super.onBeforeDetach(message);
  }

  protected render(): JSX.Element {
    const banner = chooseBanner(this.model.situation, this.trans);
    const { health, store } = this.model;
    const Icon = ICONS[banner?.tone ?? 'info'].react;
    // A click leaves the keyboard's focus in the cell that has it.
    const keepFocus = (event: React.MouseEvent) => event.preventDefault();
    return (
      <div ref={this.observe} className="jp-KernelRecovery-frame">
        <div
          className={banner ? 'jp-KernelRecovery-banner' : undefined}
          data-state={banner?.state}
          data-tone={banner?.tone}
        >
          {banner && <Icon tag="span" className="jp-KernelRecovery-icon" aria-hidden />}
          <div className="jp-KernelRecovery-words" role="status">
            {banner && (
              <p className="jp-KernelRecovery-sentence">
                <Words text={banner.sentence} />
              </p>
            )}
            {banner?.state === 'trouble' && health && (
              <CallsInBanner
                key={banner.sentence}
                api={store.api}
                kernelId={health.kernel_id}
                trans={this.trans}
              />
            )}
            {banner?.more && (
              <p>
                <Words text={banner.more} />
              </p>
            )}
            {banner?.also && (
              <p className="jp-KernelRecovery-also">
                <Words text={banner.also} />
              </p>
            )}
          </div>
          {banner?.progress !== undefined && (
            <progress value={banner.progress ?? undefined} aria-label={this.trans.__('Progress')} />
          )}
          {banner && (
            <div className="jp-KernelRecovery-actions" onMouseDown={keepFocus}>
              {banner.actions.map((action, index) => (
                <Button
                  key={action}
                  className={index ? 'jp-KernelRecovery-minor' : 'jp-KernelRecovery-main'}
                  onClick={() => this.act(action)}
                >
                  {actionLabel(action, this.trans, banner)}
                </Button>
              ))}
            </div>
          )}
          {banner?.key && (
            <Button
              minimal
              className="jp-KernelRecovery-dismiss"
              aria-label={this.trans.__('Dismiss')}
              title={this.trans.__('Dismiss')}
              onMouseDown={keepFocus}
              onClick={() => this.act('dismiss')}
            >
              <closeIcon.react tag="span" />
            </Button>
          )}
        </div>
      </div>
    );
  }

  private readonly observe = (node: HTMLElement | null) => {
    if (node) {
      this.sizes.observe(node);
    }
  };
}
