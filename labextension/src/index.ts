import { PageConfig } from '@jupyterlab/coreutils';
import { banners } from './plugins/banners';
import { commands } from './plugins/commands';
import { connectionLost, core } from './plugins/core';
import { history, notifications } from './plugins/history';
import { protection } from './plugins/protection';
import { status } from './plugins/status';

const supervised = ['full', 'partial'].includes(PageConfig.getOption('kernelRecoveryMode'));
// JupyterHub's own handler offers to restart a stopped server, and only one can be in use.
const ourConnectionLost = PageConfig.getOption('hubPrefix') ? [] : [connectionLost];

export default supervised
  ? [core, banners, commands, status, protection, history, notifications, ...ourConnectionLost]
  : [];
