import type { TranslationBundle } from '@jupyterlab/translation';
import { ReactWidget } from '@jupyterlab/ui-components';
import React from 'react';
import type { SessionModel } from '../model/session';
import { describeStatus } from '../model/status';

export class StatusItem extends ReactWidget {
  private model: SessionModel | null = null;

  constructor(
    private readonly open: () => void,
    private readonly trans: TranslationBundle
  ) {
    super();
    this.addClass('jp-KernelRecovery-status');
    this.addClass('jp-mod-highlighted');
  }

  follow(model: SessionModel | null): void {
    this.model?.changed.disconnect(this.update, this);
    this.model = model;
    model?.changed.connect(this.update, this);
    this.update();
  }

  protected render(): JSX.Element | null {
    const status = this.model && describeStatus(this.model.situation, this.trans);
    return (
      status && (
        <button
          className="jp-StatusBar-TextItem"
          onClick={this.open}
          title={status.title}
          data-alarming={status.alarming}
        >
          {status.parts.join(' · ')}
        </button>
      )
    );
  }
}
